"""A loaded stack as plain data, for revisions and saved plans."""
