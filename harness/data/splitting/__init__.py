"""Splits, folds and row selection."""
