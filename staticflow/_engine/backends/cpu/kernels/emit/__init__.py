"""Writes kernels as LLVM IR. Only a miss in the kernel cache needs these modules."""
