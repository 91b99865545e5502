"""Planning which weights go on volumes, and which are removed."""
