"""One module for each kind of step, with its do and its undo side by side."""
