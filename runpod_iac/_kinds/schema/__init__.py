"""What a kind is made of: its fields and its capabilities."""
