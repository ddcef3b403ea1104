"""New sets from others: splits that cannot leak, samples and combinations, and the leak report."""
