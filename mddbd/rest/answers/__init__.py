"""The answers that are more than an operation's result as JSON."""
