"""Verifying, scoring, ranking and comparing predictions."""
