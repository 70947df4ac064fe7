"""Finding documents by their words, and counting them by their meta."""
