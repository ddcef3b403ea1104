"""Splits that cannot leak, the leak report, and the other ways to derive a set: samples and combinations."""
