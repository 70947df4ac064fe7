"""PostgreSQL as the store's engine, which any number of replicas can share."""
