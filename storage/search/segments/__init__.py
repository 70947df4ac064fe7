"""The pieces that the index is made of."""
