"""Tasks built from user-supplied tables."""
