"""The pages of labeling rounds."""
