"""From TOML to desired config, with located errors."""
