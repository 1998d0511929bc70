"""PG-19, from its repo on the Hub or a downloaded copy."""

from tokenmill.hf.base import TextBuilder


class Pg19(TextBuilder):
    DESCRIPTION = "Whole books from Project Gutenberg that were published before 1919."
    DATA = "hf://datasets/emozilla/pg19"
    HOMEPAGE = "https://huggingface.co/datasets/emozilla/pg19"
    LICENSE = "apache-2.0"
    CITATION = """@misc{pg19,
  title = {PG-19 Language Modelling Benchmark},
  author = {{DeepMind}},
  url = {https://github.com/google-deepmind/pg19}
}"""
