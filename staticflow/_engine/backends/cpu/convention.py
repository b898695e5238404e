"""How a kernel is called: `status = kernel(arguments, chunk, scratch)`.

The status is 0, or one more than the number of the statement that met bad data. The scratch memory
belongs to the thread, and opens with two words.
"""

KERNEL_SYMBOL = "kernel"
MEMO_WORD = 0
"""In scratch memory: -1 for a thread's first chunk of a call, then whatever the kernel leaves."""
CULPRIT_WORD = 1
"""In scratch memory: the value that made a kernel fail."""
