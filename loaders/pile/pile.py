"""The Pile, uncopyrighted, from its repo on the Hub or a downloaded copy."""

from tokenmill.hf.base import TextBuilder


class Pile(TextBuilder):
    DESCRIPTION = "EleutherAI's mix of many kinds of English text, less its copyrighted parts."
    DATA = "hf://datasets/monology/pile-uncopyrighted"
    HOMEPAGE = "https://huggingface.co/datasets/monology/pile-uncopyrighted"
    LICENSE = "other"
    CITATION = """@misc{gao2020pile,
  title = {The Pile: An 800GB Dataset of Diverse Text for Language Modeling},
  author = {Gao, Leo and others},
  year = {2020},
  url = {https://arxiv.org/abs/2101.00027}
}"""
