"""Boosted trees and scikit-learn estimators on feature tables."""
