"""Parsing chemical formulas."""
