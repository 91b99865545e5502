"""Turns objects on Runpod into tables for a stack file. `import`, `pull` and `doctor` share this."""
