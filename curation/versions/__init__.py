"""Looks back at versions: what differs between two, and whether their originals are still there."""
