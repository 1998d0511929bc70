"""The sizes that bound the readers' time and memory."""

DOCUMENT_BYTES = 1 << 30  # also the longest line, JSON value and CSV row
NESTING = 100  # levels of JSON; Arrow's parser has the same limit
LISTED_LOSSES = 10_000  # for each piece; the rest are counted

BATCH_BYTES = 8 << 20
CHUNK_BYTES = 2 << 20  # read and parsed at a time; larger ones lose time to page faults
HUGE_BYTES = 16 << 20  # a longer JSON value or CSV cell is never made a `str`
HEAD_BYTES = 64 << 10  # what is looked at to tell a file's kind
SURVEY_BYTES = 256 << 20  # of local files, that a thorough survey of kept fields parses
PROBE_BYTES = 4 << 20  # a JSON key must first appear this near the start of its file
