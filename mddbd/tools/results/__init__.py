"""The results of operations as tools return them: compact, and within a budget of bytes."""
