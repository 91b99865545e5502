"""Reading what Runpod reports now."""
