"""Each route's method, path and operation."""
