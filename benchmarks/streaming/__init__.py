"""Compares the loader with its peers.

`__main__` has the cases and runs them, and `data` prepares their samples. Each timed run is a fresh process in the
peers' environment, where `measure` times one of the `loaders` on a `task`, and `convert` writes the peers' formats.
That environment has no server, so those four modules must not import Django.
"""
