"""How plans, events and outcomes read."""
