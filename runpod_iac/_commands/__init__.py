"""One folder or file for each command. Its `cli.py` imports the rest only when the command runs."""
