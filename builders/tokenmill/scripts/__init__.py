"""A stand-in for the old one-off `preprocess` script, which writes the same tokens."""
