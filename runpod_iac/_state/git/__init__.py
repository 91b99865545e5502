"""State under `refs/rpctl/` on a git remote. A stack that has no state there imports only `address`."""
