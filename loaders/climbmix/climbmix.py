"""ClimbMix, from its repo on the Hub or a downloaded copy."""

from collections.abc import Sequence
from dataclasses import replace

from tokenmill.hf.base import TextBuilder
from tokenmill.recipes import Source
from tokenmill.recipes.recipe import LAST


class Climbmix(TextBuilder):
    DESCRIPTION = "NVIDIA's ClimbMix as shuffled text, in the shards that nanochat trains on."
    DATA = "hf://datasets/karpathy/climbmix-400b-shuffle"
    HOMEPAGE = "https://huggingface.co/datasets/karpathy/climbmix-400b-shuffle"
    LICENSE = "cc-by-nc-4.0"
    CITATION = """@misc{diao2025climb,
  title = {Nemotron-CLIMB: CLustering-based Iterative Data Mixture Bootstrapping for
    Language Model Pre-training},
  author = {Diao, Shizhe and others},
  year = {2025},
  url = {https://arxiv.org/abs/2504.13161}
}"""

    def source(self, locations: Sequence[str], subset: str | None) -> Source:
        source = super().source(locations, subset)
        # nanochat validates on the last shard.
        return source if self.config.data_files else replace(source, holdout=(LAST,))
