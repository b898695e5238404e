"""staticflow: a static-program dataflow engine with Paddle's API."""
