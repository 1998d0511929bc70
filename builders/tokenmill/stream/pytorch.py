"""The public home of `TorchStream`. Importing it needs torch."""

from tokenmill.stream.trainers.pytorch import TorchStream

__all__ = ["TorchStream"]
