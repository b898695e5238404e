"""Models of the sizes that people train: `python -m tools.benchmark.real --help`."""
