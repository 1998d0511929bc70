"""FineWeb as GPT-2 tokens, in the shards that the nanoGPT speedrun trains on."""

from dataclasses import dataclass
from typing import ClassVar

from tokenmill.formats.corpus import Corpus
from tokenmill.formats.options import OpenOptions
from tokenmill.hf.base import TokensBuilder
from tokenmill.hf.config import TokensConfig

from .corpus import CORPUS


@dataclass(eq=False)
class FineWebGpt2Config(TokensConfig):
    subset: str | None = None

    TAKES_FILES: ClassVar[bool] = False


class FineWebGpt2(TokensBuilder):
    DESCRIPTION = "FineWeb as GPT-2 tokens, in the shards that the nanoGPT speedrun trains on."
    HOMEPAGE = "https://github.com/KellerJordan/modded-nanogpt"
    CITATION = (
        "@misc{penedo2024fineweb, author = {Penedo, Guilherme and others}, year = {2024}, "
        "title = {The {FineWeb} Datasets: Decanting the Web for the Finest Text Data at Scale}, "
        "eprint = {2406.17557}, archivePrefix = {arXiv}}"
    )
    LICENSE = "odc-by"
    TOKENIZER = CORPUS.tokenizer
    BUILDER_CONFIG_CLASS = FineWebGpt2Config

    def corpus(self) -> Corpus:
        location = self.at_revision(CORPUS.location(self.config.data_dir, self.config.subset))
        return CORPUS.open(OpenOptions(cache=self.block_cache()), location)
