"""The static site, which opens from disk and loads no external resources."""
