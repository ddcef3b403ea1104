"""What is computed from pictures: quality, duplicates and embeddings."""
