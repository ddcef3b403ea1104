"""Edits of tags, fields and single annotations, on one asset or on a selection."""
