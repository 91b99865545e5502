"""TOML as text: finding where a key is written, and writing a key or a value."""
