"""Reading and validating CIFs."""
