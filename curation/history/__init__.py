"""Shows the history of a project and of each asset, and undoes changes."""
