"""Where a set came from, and what uses it."""
