"""The third phase of loading: from tables to typed resources, in the order of their needs."""
