"""`python -m paddle.distributed.launch`."""

from staticflow.distributed.launch import launch

if __name__ == "__main__":
    launch()
