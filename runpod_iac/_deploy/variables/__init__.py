"""Gives a stack the variables of earlier applies, and records those of this one."""
