"""The public home of `StreamDataLoader`. Importing it needs torchtitan."""

from tokenmill.stream.trainers.torchtitan import StreamDataLoader

__all__ = ["StreamDataLoader"]
