"""Backs up, restores and cleans up a whole installation."""
