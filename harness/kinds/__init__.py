"""Task kinds. Each kind defines the interface of its models and its metrics."""
