"""StarCoder data, from its repo on the Hub or a downloaded copy."""

from tokenmill.hf.base import TextBuilder


class Starcoder(TextBuilder):
    DESCRIPTION = "The source code, issues, commits and notebooks that StarCoder was trained on."
    DATA = "hf://datasets/bigcode/starcoderdata"
    TEXT_FIELD = "content"
    HOMEPAGE = "https://huggingface.co/datasets/bigcode/starcoderdata"
    LICENSE = "other"
    CITATION = """@misc{starcoderdata,
  title = {StarCoder Training Dataset},
  author = {{BigCode}},
  url = {https://huggingface.co/datasets/bigcode/starcoderdata}
}"""
