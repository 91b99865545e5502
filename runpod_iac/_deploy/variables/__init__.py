"""Giving a stack the variables of earlier applies, and recording those of this one."""
