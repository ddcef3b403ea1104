"""Evaluates predictions against labels, and finds where a model fails."""
