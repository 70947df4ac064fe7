"""The PostgreSQL engine, with leader election between replicas."""
