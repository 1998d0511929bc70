"""Stand-ins for the old one-off scripts, which write the bytes that those wrote."""
