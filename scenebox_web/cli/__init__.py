"""The `scenebox` command."""
