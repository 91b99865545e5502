"""Reading the revisions of a stage."""
