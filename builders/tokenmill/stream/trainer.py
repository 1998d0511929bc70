"""The public home of `StreamTrainer` and `hf_inputs`. Importing it needs torch and accelerate."""

from tokenmill.stream.trainers.hugging_face import StreamTrainer
from tokenmill.stream.trainers.model_inputs import hf_inputs

__all__ = ["StreamTrainer", "hf_inputs"]
