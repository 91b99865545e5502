"""What commands share on the command line: options, questions, and the views of plans and events."""
