"""The pages of duplicates and embeddings."""
