"""From a graph to loop nests: simplify, lay out, fuse and plan memory. Internal."""
