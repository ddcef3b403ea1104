"""Turns robot logs into assets, and the frames of logs and videos into sequences."""
