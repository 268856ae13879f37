"""Tools for plugin authors: a package template and a conformance check."""
