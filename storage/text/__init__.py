"""Reading and changing the text of one document. No I/O happens here."""
