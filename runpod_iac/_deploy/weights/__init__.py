"""Pins `weights` to commits. This package is imported only for a stack that has some."""
