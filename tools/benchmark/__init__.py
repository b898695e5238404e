"""Times a training step on staticflow and on its peers: `python -m tools.benchmark --help`."""
