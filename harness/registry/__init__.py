"""Lightweight specs of models, tasks and featurizers, and their registration by plugins."""
