"""Writing what was changed on Runpod into the stack file."""
