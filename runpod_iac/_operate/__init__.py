"""Working with what is deployed: invoke, logs, ssh, restart, run and dev."""
