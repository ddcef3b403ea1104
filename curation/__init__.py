"""The Django apps that index, query and curate assets."""
