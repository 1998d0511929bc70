"""LongCrawl64: 6,661,465 documents of 65,536 GPT-2 tokens, in two zarr arrays."""

from dataclasses import dataclass, replace
from typing import ClassVar

from tokenmill import storage
from tokenmill.errors import StorageError, UsageError
from tokenmill.formats.corpus import Corpus
from tokenmill.hf.base import TokensBuilder
from tokenmill.hf.config import TokensConfig
from tokenmill.report import log
from tokenmill.tables.stored import RowOptions
from tokenmill.tokens.longcrawl import ROW_LENGTH, find_arrays, open_arrays
from tokenmill.tokens.windows import ORDERS

LOCAL = "data"
MIRROR = "hf://datasets/clankur/longcrawl64"


@dataclass(eq=False)
class LongCrawlConfig(TokensConfig):
    partial: bool = False
    order: str = "rows"

    TAKES_FILES: ClassVar[bool] = False

    def check(self) -> None:
        super().check()
        if self.order not in ORDERS:
            raise UsageError(f"order is {self.order!r}; it must be 'rows' or 'rectangles'.")
        if self.data_dir is None and find_arrays(storage.pin(LOCAL)):
            self.data_dir: str | None = storage.pin(LOCAL)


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
        if self.config.data_dir is not None:
            return open_arrays(self.config.data_dir, self.config.partial)
        log.warning("No LongCrawl64 arrays in ./%s: reading the partial mirror %s.", LOCAL, MIRROR)
        try:
            return open_arrays(storage.pin(MIRROR), partial=True)
        except StorageError as error:
            raise StorageError(
                f"LongCrawl64 is not in ./{LOCAL}, and its mirror could not be read: {error}\n"
                "Pass data_dir: a folder or URL that holds train.zarr and heldout.zarr."
            ) from error

    def row_options(self) -> RowOptions:
        return replace(super().row_options(), order=self.config.order)
