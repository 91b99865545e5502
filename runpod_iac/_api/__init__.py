"""HTTP only: credentials, paging, pacing, retries, typed errors, the catalog, jobs and log streams."""
