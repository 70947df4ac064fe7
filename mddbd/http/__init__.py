"""HTTP middleware and listeners that both ports share."""
