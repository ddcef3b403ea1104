"""Sources, assets and their labels, and the one path by which they are written."""
