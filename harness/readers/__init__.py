"""Readers for user input: tables, structure files, directories and archives."""
