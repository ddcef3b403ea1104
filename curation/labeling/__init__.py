"""Labeling rounds send images to annotation vendors, import the results, and have them reviewed."""
