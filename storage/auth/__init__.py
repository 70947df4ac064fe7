"""Authentication and authorization data: users, groups, API keys and permissions.

- credential: what a request presents, which is an API key, a login token or an OAuth access token.
- principal: the verified identity behind a credential, with its rights.
- grant: read, write or admin permission on a collection, held by a user, a group or a key.
- rights: the union of all the grants that apply to a principal.
- standalone key: an API key that belongs to no user, and has grants of its own.
"""
