"""All that the package asks of Linux, Windows or macOS in a way that differs between them.

Machine code makes a few system calls of its own. `_engine/backends/cpu/threads/system.py` writes
those, for the system that the code is compiled for.
"""
