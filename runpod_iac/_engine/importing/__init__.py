"""Taking over what is already on Runpod: tables for the stack file, and records for the state."""
