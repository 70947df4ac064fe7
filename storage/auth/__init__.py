"""Authentication and authorization data: users, groups, API keys and permissions."""
