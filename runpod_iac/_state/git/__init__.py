"""State under `refs/rpctl/` on a git remote. Only a stack that keeps its state there imports this."""
