"""What the commands that work on deployed resources share: lookup, logs, costs and the age of secrets."""
