"""Projects, users and their roles, signing in, API tokens, the access check and the audit log."""
