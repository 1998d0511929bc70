"""Wikipedia, from its repo on the Hub or a downloaded copy."""

from tokenmill.hf.base import TextBuilder


class Wikipedia(TextBuilder):
    DESCRIPTION = "Wikipedia's articles as plain text, one language at a time."
    DATA = "hf://datasets/wikimedia/wikipedia"
    SUBSET = "20231101.en"
    HOMEPAGE = "https://huggingface.co/datasets/wikimedia/wikipedia"
    LICENSE = "cc-by-sa-3.0"
    CITATION = """@misc{wikipedia,
  title = {Wikipedia},
  author = {{Wikimedia Foundation}},
  url = {https://huggingface.co/datasets/wikimedia/wikipedia}
}"""
