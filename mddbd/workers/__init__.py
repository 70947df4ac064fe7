"""Background workers of the owner process: the job runner and webhook delivery."""
