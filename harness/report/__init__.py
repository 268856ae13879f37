"""Reports on finished runs: a results table, figures, error analyses and references."""
