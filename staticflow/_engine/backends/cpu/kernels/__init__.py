"""How loop nests become kernels for one processor."""
