"""Groups assets into drives, by the layout of a known dataset or by a pattern for plain folders."""
