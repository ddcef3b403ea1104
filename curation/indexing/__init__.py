"""Brings data in: indexing of sources, schedules, uploaded labels and metadata, and frame extraction."""
