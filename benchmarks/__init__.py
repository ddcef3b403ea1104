"""Scripts behind every speed figure in the docs. docs/performance.md gives the methods."""
