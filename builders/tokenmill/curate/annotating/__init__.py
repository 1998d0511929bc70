"""The columns that `annotate` adds: signals, scores, users' functions and joined files."""
