"""Projects, their members, API tokens, the access check and the audit log."""
