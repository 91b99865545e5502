"""From the desired, applied and live values to a plan, which is frozen data. Nothing here writes anything."""
