"""From a Program's ops to one graph."""
