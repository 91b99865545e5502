"""Adding a run to the history: what it deployed, and who ran it from which commit."""
