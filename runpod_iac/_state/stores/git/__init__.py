"""State under `refs/rpctl/` on a git remote."""
