"""The query language: one grammar and one typed tree, answered from the column cache or by SQL."""
