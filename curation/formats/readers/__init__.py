"""Reads label and metadata files. `auxiliary_files` recognises a file's format and calls the reader for it."""
