"""Documents, their history and their indexes. `storage.store.Store` is the way in."""
