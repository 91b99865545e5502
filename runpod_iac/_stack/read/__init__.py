"""The first phase of loading: from files to one TOML document, with its stage laid over it."""
