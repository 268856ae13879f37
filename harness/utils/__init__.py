"""Shared utilities: errors, settings, limits, logging, atomic file writes and worker processes."""
