"""Hyperparameter search that never uses the test rows."""
