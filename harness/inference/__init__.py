"""Predicting with saved models, with intervals and applicability flags."""
