"""Tracking of the code and files that computed a stored result, and a cache invalidated by them."""
