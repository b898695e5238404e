"""The largest counts that a strategy may hold."""

MAX_IPUS = 1 << 16
"""And so replicas, over all ranks."""
MAX_IPUS_IN_A_PROCESS = 1024
"""Each is a thread."""
MAX_STAGES = 4096
MAX_MICRO_BATCHES = 1 << 24
"""Of a replica in an update, which float32 still counts exactly. Also the batches of a step."""
MAX_ROWS = 1 << 32
MAX_SLICES = 4096
"""Of a serialized op. Each is compiled."""


def past_the_limit(name: str, count: int, limit: int) -> str:
    return f"{name} is {count:,}, but the limit is {limit:,}"
