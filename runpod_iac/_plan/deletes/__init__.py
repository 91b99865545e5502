"""Planning deletes. Each one passes the gate in `gate.py`."""
