"""DCLM-baseline, from its repo on the Hub or a downloaded copy."""

from tokenmill.hf.base import TextBuilder


class Dclm(TextBuilder):
    DESCRIPTION = "English web pages chosen by DataComp-LM's quality classifier."
    DATA = "hf://datasets/mlfoundations/dclm-baseline-1.0"
    HOMEPAGE = "https://huggingface.co/datasets/mlfoundations/dclm-baseline-1.0"
    LICENSE = "cc-by-4.0"
    CITATION = """@misc{li2024datacomplm,
  title = {DataComp-LM: In search of the next generation of training sets for language
    models},
  author = {Li, Jeffrey and others},
  year = {2024},
  url = {https://arxiv.org/abs/2406.11794}
}"""
