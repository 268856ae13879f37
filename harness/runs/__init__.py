"""Plan, execute, store and manage runs."""
