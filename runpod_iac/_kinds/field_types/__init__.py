"""How each type of field is written in a stack, compared, and sent to Runpod."""
