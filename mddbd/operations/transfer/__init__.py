"""Import and export: file uploads, URL imports, bulk imports, and NDJSON or zip exports."""
