"""Locking, planning and applying a stack, for the command line and the Python API alike."""
