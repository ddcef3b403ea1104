"""Labeling rounds: sends images to annotation vendors, takes the results back, and has them reviewed."""
