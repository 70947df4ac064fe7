"""The PostgreSQL engine, which several replicas can share. `coordinator` coordinates them."""
