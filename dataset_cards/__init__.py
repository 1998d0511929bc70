"""The card of each loader, shipped with the library."""
