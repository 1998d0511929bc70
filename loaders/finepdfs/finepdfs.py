"""FinePDFs, from its repo on the Hub or a downloaded copy."""

from tokenmill.hf.base import TextBuilder


class Finepdfs(TextBuilder):
    DESCRIPTION = "Text extracted from PDFs on the web, one language at a time."
    DATA = "hf://datasets/HuggingFaceFW/finepdfs"
    SUBSET = "eng_Latn"
    HOMEPAGE = "https://huggingface.co/datasets/HuggingFaceFW/finepdfs"
    LICENSE = "odc-by"
    CITATION = """@misc{finepdfs,
  title = {FinePDFs},
  author = {{Hugging Face}},
  url = {https://huggingface.co/datasets/HuggingFaceFW/finepdfs}
}"""
