"""The model base classes, their run context, and featurization."""
