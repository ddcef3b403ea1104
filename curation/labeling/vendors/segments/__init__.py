"""Segments.ai. A round is a dataset there, and an image is a sample."""
