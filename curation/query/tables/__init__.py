"""Writes a query's matches as an Arrow file, with a typed column for each field.

- `columns` says which fields the table has, and `column_types` finds the type that holds all of a column's values.
- `from_cache` reads columns of single values from the query cache.
- `from_documents` reads all others from the JSON, since the cache knows neither a list's order nor any geometry.
- `writing` joins both, a batch at a time.
"""
