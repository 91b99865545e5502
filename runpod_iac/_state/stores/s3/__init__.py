"""State in an S3-compatible bucket."""
