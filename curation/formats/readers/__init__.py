"""Reads label and metadata files."""
