"""Calls an endpoint with many inputs, for `invoke --each` and for `map`."""
