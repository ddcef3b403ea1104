"""Runs a user's function over a query: `calls` runs it, `journal` keeps its results, and `identity` recognises it."""
