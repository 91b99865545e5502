"""One module per group of commands. Each imports the rest of rpctl only when it runs."""
