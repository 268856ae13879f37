"""The training loop, and torch models built on it."""
