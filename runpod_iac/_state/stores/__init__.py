"""The places that keep a state: a folder, a bucket or a git remote."""
