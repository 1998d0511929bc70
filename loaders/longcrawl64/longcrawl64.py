"""LongCrawl64: 6,661,465 documents of 65,536 GPT-2 tokens, in two zarr arrays."""

from dataclasses import dataclass, replace
from typing import ClassVar

from tokenmill.errors import UsageError
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.options import OpenOptions
from tokenmill.hf.base import TokensBuilder
from tokenmill.hf.config import TokensConfig
from tokenmill.hf.rows.stored import RowOptions
from tokenmill.tokens.windows import ORDERS

from .corpus import ROW_LENGTH, local_copy, open_data, open_mirror


@dataclass(eq=False)
class LongCrawlConfig(TokensConfig):
    partial: bool = False
    order: str = "rows"

    TAKES_FILES: ClassVar[bool] = False

    def check(self) -> None:
        super().check()
        if self.order not in ORDERS:
            raise UsageError(f"order is {self.order!r}; it must be 'rows' or 'rectangles'.")
        if self.data_dir is None:
            self.data_dir: str | None = local_copy()


class LongCrawl64(TokensBuilder):
    DESCRIPTION = "Long documents from Common Crawl as GPT-2 tokens, for long-context training."
    HOMEPAGE = "https://manifestai.com/articles/longcrawl64/"
    CITATION = (
        "@misc{buckman2024longcrawl64, author = {Buckman, Jacob}, publisher = {Manifest AI}, "
        "title = {LongCrawl64: {A} {Long-Context} {Natural-Language} {Dataset}}, year = {2024}}"
    )
    BUILDER_CONFIG_CLASS = LongCrawlConfig
    BUILDER_CONFIGS: ClassVar = [
        LongCrawlConfig(name="default", context_size=ROW_LENGTH, description="Whole documents"),
        *LongCrawlConfig.contexts(longest=ROW_LENGTH),
    ]
    DEFAULT_CONFIG_NAME = "default"

    def corpus(self) -> Corpus:
        options = OpenOptions(partial=self.config.partial, cache=self.block_cache())
        if self.config.data_dir is not None:
            return open_data(options, self.config.data_dir)
        return open_mirror(options, self.at_revision)

    def row_options(self) -> RowOptions:
        return replace(super().row_options(), order=self.config.order)
