"""Fields and rules that several kinds have in common."""
