"""How a kernel is called: `status = kernel(arguments, chunk, scratch)`.

The arguments are addresses, and then the sizes that the kernel leaves open. The status is 0, or one
more than the number of the statement that met bad data. The scratch memory belongs to the thread,
and opens with two words.
"""

KERNEL_SYMBOL = "kernel"
ASKS_FOR_SCRATCH = -1
"""In place of a chunk: a kernel whose scratch memory depends on its sizes returns the bytes."""
MEMO_WORD = 0
"""In scratch memory: -1 for a thread's first chunk of a call, then whatever the kernel leaves."""
CULPRIT_WORD = 1
"""In scratch memory: the value that made a kernel fail."""
