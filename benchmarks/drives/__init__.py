"""Measures extracting drives from robot logs, and streaming their frames."""
