"""Moving messages between a client and the endpoint."""
