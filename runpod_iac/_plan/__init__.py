"""From desired, applied and live to a plan as plain data. No I/O."""
