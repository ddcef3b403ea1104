"""Jobs that find assets and their labels in a source."""
