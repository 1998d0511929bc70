"""OLMo 2 mix, from its repo on the Hub or a downloaded copy."""

from tokenmill.hf.base import TextBuilder


class OlmoMix(TextBuilder):
    DESCRIPTION = "The web text, code, papers and mathematics that OLMo 2 was pre-trained on."
    DATA = "hf://datasets/allenai/olmo-mix-1124"
    HOMEPAGE = "https://huggingface.co/datasets/allenai/olmo-mix-1124"
    LICENSE = "odc-by"
    CITATION = """@misc{olmo2024furious,
  title = {2 OLMo 2 Furious},
  author = {{Team OLMo}},
  year = {2024},
  url = {https://arxiv.org/abs/2501.00656}
}"""
