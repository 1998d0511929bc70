"""C4, from its repo on the Hub or a downloaded copy."""

from tokenmill.hf.base import TextBuilder


class C4(TextBuilder):
    DESCRIPTION = "The cleaned Common Crawl text that T5 was trained on."
    DATA = "hf://datasets/allenai/c4"
    SUBSET = "en"
    HOMEPAGE = "https://huggingface.co/datasets/allenai/c4"
    LICENSE = "odc-by"
    CITATION = """@misc{raffel2019t5,
  title = {Exploring the Limits of Transfer Learning with a Unified Text-to-Text
    Transformer},
  author = {Raffel, Colin and others},
  year = {2019},
  url = {https://arxiv.org/abs/1910.10683}
}"""
