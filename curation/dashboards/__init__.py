"""Charts of a project, a query or a set, and pages of them that are saved and shared."""
