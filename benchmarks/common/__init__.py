"""What several benchmarks share: options and tables, a real server, generated images, and simulated links."""
