"""FineWeb-Edu, from its repo on the Hub or a downloaded copy."""

from tokenmill.hf.base import TextBuilder


class FinewebEdu(TextBuilder):
    DESCRIPTION = "The pages of FineWeb that a classifier rated as educational."
    DATA = "hf://datasets/HuggingFaceFW/fineweb-edu"
    HOMEPAGE = "https://huggingface.co/datasets/HuggingFaceFW/fineweb-edu"
    LICENSE = "odc-by"
    CITATION = """@misc{penedo2024fineweb,
  title = {The FineWeb Datasets: Decanting the Web for the Finest Text Data at Scale},
  author = {Penedo, Guilherme and others},
  year = {2024},
  url = {https://arxiv.org/abs/2406.17557}
}"""
