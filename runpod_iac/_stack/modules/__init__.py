"""Modules: files of resources that a stack calls with variables of their own."""
