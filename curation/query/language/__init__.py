"""The query language: its grammar and typed tree, the order of values, and the lookup of fields and sets."""
