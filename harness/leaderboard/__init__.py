"""Building ranked tables and a static site from verified runs."""
