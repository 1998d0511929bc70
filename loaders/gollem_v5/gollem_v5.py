"""The GoLLeM-v5 expanded corpus, served from its parts without merging them."""

from dataclasses import dataclass
from typing import ClassVar

from tokenmill import storage
from tokenmill.errors import UsageError
from tokenmill.formats.corpus import Corpus
from tokenmill.hf.base import TokensBuilder
from tokenmill.hf.config import TokensConfig, whole

from .parts import OS_REPEAT, VALIDATION_FILE, Parts, expanded, open_part


@dataclass(eq=False)
class GollemConfig(TokensConfig):
    os_repeat: int = OS_REPEAT

    TAKES_FILES: ClassVar[bool] = False

    def check(self) -> None:
        super().check()
        self.os_repeat = whole(self.os_repeat, "os_repeat")


class GollemV5(TokensBuilder):
    DESCRIPTION = "The GoLLeM-v5 corpus, then FineWeb-Edu less its overlap, then OpenStax repeated."
    BUILDER_CONFIG_CLASS = GollemConfig
    BUILDER_CONFIGS = GollemConfig.contexts()
    DEFAULT_CONFIG_NAME = "1k"

    def corpus(self) -> Corpus:
        folder = self.config.data_dir
        if folder is None:
            raise UsageError("loaders/gollem_v5 needs data_dir: the folder that holds train.bin.")
        splits = {"train": {"default": expanded(Parts.in_folder(folder), self.config.os_repeat)}}
        if storage.stat(validation := storage.join(folder, VALIDATION_FILE)):
            splits["validation"] = {"default": open_part(validation)}
        return Corpus(folder, "gollem-v5", "the loader's own layout", splits)
