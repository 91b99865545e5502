"""Planning what depends on secrets: rotations, unset variables and public templates."""
