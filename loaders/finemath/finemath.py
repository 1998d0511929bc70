"""FineMath, from its repo on the Hub or a downloaded copy."""

from tokenmill.hf.base import TextBuilder


class Finemath(TextBuilder):
    DESCRIPTION = "Web pages that a classifier rated as useful for learning mathematics."
    DATA = "hf://datasets/HuggingFaceTB/finemath"
    SUBSET = "finemath-3plus"
    HOMEPAGE = "https://huggingface.co/datasets/HuggingFaceTB/finemath"
    LICENSE = "odc-by"
    CITATION = """@misc{allal2025smollm2,
  title = {SmolLM2: When Smol Goes Big -- Data-Centric Training of a Small Language Model},
  author = {Ben Allal, Loubna and others},
  year = {2025},
  url = {https://arxiv.org/abs/2502.02737}
}"""
