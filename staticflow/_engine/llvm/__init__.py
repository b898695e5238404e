"""Writes, compiles, caches and loads LLVM IR. It knows no kernel."""
