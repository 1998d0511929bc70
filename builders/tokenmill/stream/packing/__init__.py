"""How a source's tokens are cut into rows."""
