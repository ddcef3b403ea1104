"""Drives: their sequences and frames, and the pages that show all sensors together."""
