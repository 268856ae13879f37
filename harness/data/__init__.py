"""Downloading, loading and splitting of datasets."""
