"""SmolLM corpus, from its repo on the Hub or a downloaded copy."""

from collections.abc import Sequence

from tokenmill.errors import UsageError
from tokenmill.hf.base import TextBuilder
from tokenmill.recipes import Source


class SmollmCorpus(TextBuilder):
    DESCRIPTION = "The educational web pages and synthetic textbooks that SmolLM was trained on."
    DATA = "hf://datasets/HuggingFaceTB/smollm-corpus"
    SUBSET = "fineweb-edu-dedup"
    HOMEPAGE = "https://huggingface.co/datasets/HuggingFaceTB/smollm-corpus"
    LICENSE = "odc-by"
    CITATION = """@misc{smollm_corpus,
  title = {SmolLM-Corpus},
  author = {{Hugging Face}},
  url = {https://huggingface.co/datasets/HuggingFaceTB/smollm-corpus}
}"""

    def source(self, locations: Sequence[str], subset: str | None) -> Source:
        if subset == "python-edu":
            raise UsageError(
                "The subset python-edu holds the ids of source files, and no text. Download the "
                f"files as {self.HOMEPAGE} describes, or use loaders/starcoder with subset=python."
            )
        return super().source(locations, subset)
