"""Computes quality measures, duplicate groups and embeddings from images, and searches and maps the embeddings."""
