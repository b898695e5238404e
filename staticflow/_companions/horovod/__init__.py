"""Horovod, for a job of one process."""
