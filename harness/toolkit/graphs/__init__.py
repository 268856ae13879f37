"""Batching and symmetry reduction for crystal graphs."""
