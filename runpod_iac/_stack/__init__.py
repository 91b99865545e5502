"""Loads the TOML files of a stack into typed resources, and reports each problem with its file and line."""
