"""Adapters that feed a `TokenStream` to other projects' trainers."""
