"""Network modules and CPU kernels."""
