"""Readers for media, annotations and metadata. Nothing here knows about Django or the database."""
