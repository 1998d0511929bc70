"""The Pile as Pythia saw it: 146,432,000 samples of 2,049 tokens, in the order of training."""

from dataclasses import dataclass, replace
from typing import ClassVar

from tokenmill.errors import UsageError
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.options import OpenOptions
from tokenmill.hf.base import TokensBuilder
from tokenmill.hf.config import TokensConfig
from tokenmill.tokens.compose import with_info

from .corpus import CORPUS, SAMPLE_LENGTH


@dataclass(eq=False)
class PythiaPileConfig(TokensConfig):
    subset: str | None = None
    join_samples: bool = False

    TAKES_FILES: ClassVar[bool] = False


class PythiaPile(TokensBuilder):
    DESCRIPTION = "The Pile as GPT-NeoX tokens, in the order that Pythia was trained on."
    HOMEPAGE = "https://github.com/EleutherAI/pythia"
    CITATION = (
        "@misc{biderman2023pythia, author = {Biderman, Stella and others}, year = {2023}, "
        "title = {Pythia: A Suite for Analyzing Large Language Models Across Training and "
        "Scaling}, eprint = {2304.01373}, archivePrefix = {arXiv}}"
    )
    TOKENIZER = CORPUS.tokenizer
    BUILDER_CONFIG_CLASS = PythiaPileConfig
    BUILDER_CONFIGS: ClassVar = [
        PythiaPileConfig(name="default", context_size=SAMPLE_LENGTH, description="Whole samples"),
        *PythiaPileConfig.contexts(),
    ]
    DEFAULT_CONFIG_NAME = "default"

    def corpus(self) -> Corpus:
        location = self.at_revision(CORPUS.location(self.config.data_dir, self.config.subset))
        corpus = CORPUS.open(OpenOptions(cache=self.block_cache()), location)
        if self.config.context_size <= SAMPLE_LENGTH:
            return corpus
        if self.config.join_samples is not True:
            raise UsageError(
                f"Pythia's samples have {SAMPLE_LENGTH:,} tokens, so a longer window would join "
                "unrelated ones with no EOS between them. Pass join_samples=True to accept that, "
                "or use loaders/pile, whose documents are whole."
            )
        return corpus.map(
            lambda tokens: with_info(
                tokens, replace(tokens.info, row_length=None, rows_are_samples=False)
            )
        )
