"""Documents from text, JSONL and Parquet files, or windows of their tokens."""

from dataclasses import dataclass
from typing import ClassVar

from tokenmill.documents import ReadOptions
from tokenmill.errors import UsageError
from tokenmill.hf.base import TextBuilder, TextInput
from tokenmill.hf.config import TextConfig
from tokenmill.recipes import from_inputs
from tokenmill.tables.text_source import TextSource


@dataclass(eq=False)
class TextCorpusConfig(TextConfig):
    text_field: str | None = None
    separator: str | None = None
    encoding: str | None = None
    on_error: str = "fail"

    def check(self) -> None:
        super().check()
        if not self.data_dir and not self.data_files:
            raise UsageError("loaders/text_corpus needs data_dir or data_files: where the text is.")


class TextCorpus(TextBuilder):
    DESCRIPTION = "Documents from text, JSONL and Parquet files, or windows of their tokens."
    BUILDER_CONFIG_CLASS = TextCorpusConfig
    BUILDER_CONFIGS: ClassVar = [
        TextCorpusConfig(name="text", description="One document a row"),
        *TextCorpusConfig.contexts(),
    ]
    DEFAULT_CONFIG_NAME = "text"
    SOURCE_COLUMN = False

    def text_input(self) -> TextInput:
        return self._input(self.locations())

    def build_input(self) -> TextInput:
        if set(self.config.data_files or ()) - {"", "train"}:
            raise UsageError(
                "A build chooses its own validation documents. Pass only the training files."
            )
        return super().build_input()

    def text_sources(self) -> dict[str, list[TextSource]]:
        named = self.config.data_files
        if not named or "" in named:
            return super().text_sources()
        return {
            split: self.sources_of(self.groups(self._input(paths)), ratio=0)
            for split, paths in named.items()
        }

    def _input(self, paths: list[str]) -> TextInput:
        config = self.config
        options = ReadOptions(config.text_field, config.separator, config.encoding, config.on_error)
        return TextInput(from_inputs(paths, {}, options=options))
