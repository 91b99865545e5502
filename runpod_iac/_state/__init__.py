"""The state document, its stores and the lock."""
