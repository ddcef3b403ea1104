"""The loaders that `benchmarks.streaming` compares. They run in the environment that has the peers."""
