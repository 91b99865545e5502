"""Carrying out a plan as a transaction: write ahead, do, and then commit or undo. It knows no kind by name."""
