"""Following the folders that collections are bound to."""
