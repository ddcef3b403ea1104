"""Long work, cut into leased chunks. Rows are the truth; the broker only wakes workers."""
