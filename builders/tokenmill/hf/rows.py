"""Moved to tables/stored.py."""

from tokenmill.tables.stored import RowOptions as RowOptions
from tokenmill.tables.stored import corpus_tables

corpus_feeds = corpus_tables
