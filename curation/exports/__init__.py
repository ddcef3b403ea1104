"""Writes a version as files that other tools read."""
