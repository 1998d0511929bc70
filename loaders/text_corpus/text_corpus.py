"""Documents from text, JSONL and Parquet files, or windows of their tokens."""

from tokenmill import TextBuilder


class TextCorpus(TextBuilder):
    DESCRIPTION = "Documents from text, JSONL and Parquet files, or windows of their tokens."
