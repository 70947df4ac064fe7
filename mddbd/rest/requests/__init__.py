"""Reading the requests that are not one object of JSON."""
