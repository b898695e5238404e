"""From a graph to machine code: simplify, lay out, fuse, plan memory, emit, cache. Internal."""
