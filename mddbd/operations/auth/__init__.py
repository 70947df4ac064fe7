"""Authentication and authorization: login, API keys, users, groups and grants."""
