"""The columnar engine, and the cache that it reads: a copy of a project's fields in memory-mapped Arrow files.

The cache is derived from the database, and may be lost at any time.

A *segment* holds some assets and never changes. Each of its columns has a sorted *dictionary* of the distinct values,
and *cells* that give each row's values as *codes* into that dictionary. The *state* lists the segments that make up a
project, as *layers* in which a newer segment hides the rows that it replaces.
"""
