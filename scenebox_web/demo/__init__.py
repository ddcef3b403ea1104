"""A small synthetic data set, drawn on the spot."""
