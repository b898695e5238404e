"""Runs a Plan on several processes. Importing its modules needs mpi4py."""
