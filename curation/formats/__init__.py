"""Reads and writes media, annotations and metadata. Nothing here knows about Django or the database.

Many functions take `notes`, a list to which they add a sentence for each oddity that does not stop them.
"""
