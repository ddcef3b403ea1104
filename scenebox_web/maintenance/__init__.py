"""Backing up, restoring and cleaning up a whole installation."""
