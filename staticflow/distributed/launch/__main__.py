"""Gives `-m paddle.distributed.launch` the same answer as the function."""

from staticflow.distributed.launch import launch

if __name__ == "__main__":
    launch()
