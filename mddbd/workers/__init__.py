"""Background workers of the database owner: the job runner and webhook delivery."""
