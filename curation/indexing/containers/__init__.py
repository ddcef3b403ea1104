"""Indexes the media inside WebDataset tars and Parquet files, where they lie."""
