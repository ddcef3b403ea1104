"""Runs long work as jobs that are cut into leased chunks. Rows hold the state, and the broker only wakes workers."""
