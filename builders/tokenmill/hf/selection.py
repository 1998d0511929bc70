"""Moved to tokens/sources.py."""

from tokenmill.tokens.sources import choose_sources

select = choose_sources
