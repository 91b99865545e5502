"""Writing and reading the revisions of a stage."""
