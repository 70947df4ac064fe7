"""What is set for a whole collection, and what is removed from one by the set."""
