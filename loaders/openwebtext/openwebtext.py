"""OpenWebText, from its repo on the Hub or a downloaded copy."""

from tokenmill.hf.base import TextBuilder


class Openwebtext(TextBuilder):
    DESCRIPTION = "An open recreation of the web text that GPT-2 was trained on."
    DATA = "hf://datasets/Skylion007/openwebtext"
    HOMEPAGE = "https://huggingface.co/datasets/Skylion007/openwebtext"
    LICENSE = "cc0-1.0"
    CITATION = """@misc{openwebtext,
  title = {OpenWebText Corpus},
  author = {Gokaslan, Aaron and Cohen, Vanya},
  url = {https://huggingface.co/datasets/Skylion007/openwebtext}
}"""
