"""Changes that people make by hand: tags, fields and single labels."""
