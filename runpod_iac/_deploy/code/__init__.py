"""Giving a stack the bundles of its `code`, and keeping those bundles."""
