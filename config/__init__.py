"""Configuration: `settings` declares each setting, and `sources` loads their values."""
