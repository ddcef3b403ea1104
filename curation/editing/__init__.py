"""Edits of tags, fields, single annotations and classes, on one asset or on many."""
