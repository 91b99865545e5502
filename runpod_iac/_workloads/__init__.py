"""Finding what is deployed, and reading its logs, its cost and the age of its secrets."""
