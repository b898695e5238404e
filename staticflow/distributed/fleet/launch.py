"""`python -m paddle.distributed.fleet.launch`, an older name of the launcher."""

from staticflow.distributed.launch import launch

if __name__ == "__main__":
    launch()
