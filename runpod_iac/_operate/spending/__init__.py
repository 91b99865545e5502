"""What the account has spent, on what, and what looks wasted."""
