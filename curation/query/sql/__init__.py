"""The SQL engine, which compiles a query to PostgreSQL and scans the project. It needs no cache."""
