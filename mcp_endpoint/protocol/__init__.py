"""Reading a client's messages and wording ours, in each revision. No I/O happens here."""
