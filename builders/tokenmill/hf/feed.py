"""Moved to tables/protocol.py."""

from tokenmill.tables.protocol import Cursor as Cursor
from tokenmill.tables.protocol import NumberedTables, SplitTables

Feed, NumberedFeed = SplitTables, NumberedTables
