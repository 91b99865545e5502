"""Reading images from container registries, by the OCI distribution specification."""
