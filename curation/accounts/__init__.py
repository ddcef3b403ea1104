"""Projects, their members and API tokens, and the rule that every route asks who is calling."""
