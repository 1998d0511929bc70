"""FineWeb, from its repo on the Hub or a downloaded copy."""

from tokenmill.hf.base import TextBuilder


class Fineweb(TextBuilder):
    DESCRIPTION = "English web pages from Common Crawl, filtered and deduplicated by Hugging Face."
    DATA = "hf://datasets/HuggingFaceFW/fineweb"
    HOMEPAGE = "https://huggingface.co/datasets/HuggingFaceFW/fineweb"
    LICENSE = "odc-by"
    CITATION = """@misc{penedo2024fineweb,
  title = {The FineWeb Datasets: Decanting the Web for the Finest Text Data at Scale},
  author = {Penedo, Guilherme and others},
  year = {2024},
  url = {https://arxiv.org/abs/2406.17557}
}"""
