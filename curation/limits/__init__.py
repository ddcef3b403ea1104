"""What keeps one user or project from using up a shared server: storage quotas and rate limits."""
