"""Runs PostgreSQL and SceneBox's own processes as the children of one supervising process."""
