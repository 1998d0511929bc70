"""TinyStories, from its repo on the Hub or a downloaded copy."""

from tokenmill.hf.base import TextBuilder


class Tinystories(TextBuilder):
    DESCRIPTION = "Short stories in a small child's vocabulary, written by language models."
    DATA = "hf://datasets/roneneldan/TinyStories"
    HOMEPAGE = "https://huggingface.co/datasets/roneneldan/TinyStories"
    LICENSE = "cdla-sharing-1.0"
    CITATION = """@misc{eldan2023tinystories,
  title = {TinyStories: How Small Can Language Models Be and Still Speak Coherent English?},
  author = {Eldan, Ronen and Li, Yuanzhi},
  year = {2023},
  url = {https://arxiv.org/abs/2305.07759}
}"""
