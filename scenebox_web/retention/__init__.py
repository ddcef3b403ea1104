"""Deletes what has expired. docs/retention.md says how long each table and folder keeps what it holds."""
