"""The query language: one grammar, one typed tree, and its translation to SQL."""
