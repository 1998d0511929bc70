"""FineWeb-2, from its repo on the Hub or a downloaded copy."""

from collections.abc import Sequence

from tokenmill.hf.base import TextBuilder
from tokenmill.recipes import Source
from tokenmill.report import log


class Fineweb2(TextBuilder):
    DESCRIPTION = "Web pages in many languages other than English, one language at a time."
    DATA = "hf://datasets/HuggingFaceFW/fineweb-2"
    SUBSET = "deu_Latn"
    HOMEPAGE = "https://huggingface.co/datasets/HuggingFaceFW/fineweb-2"
    LICENSE = "odc-by"
    CITATION = """@misc{penedo2025fineweb2,
  title = {FineWeb2: One Pipeline to Scale Them All},
  author = {Penedo, Guilherme and others},
  year = {2025},
  url = {https://arxiv.org/abs/2506.20920}
}"""

    def source(self, locations: Sequence[str], subset: str | None) -> Source:
        if subset and self.config.subset is None:
            log.warning("No language was chosen, so this is German. Pass subset=LANGUAGE_Script.")
        return super().source(locations, subset)
