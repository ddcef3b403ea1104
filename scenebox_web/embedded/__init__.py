"""The embedded stack: PostgreSQL, the web server and a worker under one supervising process."""
