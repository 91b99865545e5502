"""Turns the desired, applied and live values into a plan, which is frozen data. Nothing here writes anything."""
