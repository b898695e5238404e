"""Counts the bytes that Python and NumPy allocate."""

import tracemalloc


def peak_bytes(action):
    """Return the most that `action` holds at once of what it allocates."""
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
