"""Units of work that can be done anywhere, and resumed."""
