"""One folder or file for each command.

A folder's `cli.py` declares the arguments, and imports the rest only when the command runs. No command imports
another, except `dev`. Shared code belongs in `_terminal` or `_workloads`.
"""
