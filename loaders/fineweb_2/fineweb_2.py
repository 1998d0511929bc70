"""FineWeb-2, from its repo on the Hub or a downloaded copy."""

from tokenmill.hf.base import TextBuilder


class Fineweb2(TextBuilder):
    DESCRIPTION = "Web pages in many languages other than English, one language at a time."
    DATA = "hf://datasets/HuggingFaceFW/fineweb-2"
    ASK_FOR_SUBSET = 'Name a language and its script: subset="fra_Latn" (--subset fra_Latn).'
    HOMEPAGE = "https://huggingface.co/datasets/HuggingFaceFW/fineweb-2"
    LICENSE = "odc-by"
    CITATION = """@misc{penedo2025fineweb2,
  title = {FineWeb2: One Pipeline to Scale Them All},
  author = {Penedo, Guilherme and others},
  year = {2025},
  url = {https://arxiv.org/abs/2506.20920}
}"""
