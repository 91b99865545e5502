"""From objects on Runpod to tables for a stack file. `import`, `pull` and `doctor` share this."""
