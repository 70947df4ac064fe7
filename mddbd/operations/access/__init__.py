"""Users, their rights and their credentials."""
