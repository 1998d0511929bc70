"""Token files that someone has published, with what the publisher says of them and they do not."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from tokenmill import storage
from tokenmill.errors import UsageError
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.options import OpenOptions
from tokenmill.tokens.compose import as_samples
from tokenmill.tokens.open import open_location


@dataclass(frozen=True)
class Published:
    subsets: Mapping[str, str]  # where each is. The first is the default.
    tokenizer: str
    eos_id: int
    vocab_size: int
    sample_length: int | None = None  # if each run of so many is a sample and its last target

    def location(self, data_dir: str | None = None, subset: str | None = None) -> str:
        if subset is not None and not (isinstance(subset, str) and subset in self.subsets):
            raise UsageError(f"subset is {subset!r}; it must be one of {', '.join(self.subsets)}.")
        if data_dir and subset:
            raise UsageError(
                "subset chooses what to download, and cannot choose among the files of data_dir. "
                "Leave subset out, and give as data_dir the files to read."
            )
        return data_dir or self.subsets[subset or next(iter(self.subsets))]

    def open(
        self, options: OpenOptions, location: str | None = None, subset: str | None = None
    ) -> Corpus:
        stated = replace(options, eos_id=self.eos_id, vocab_size=self.vocab_size)
        corpus = open_location(storage.pin(self.location(location, subset)), stated)
        if length := self.sample_length:
            corpus = corpus.map(lambda tokens: as_samples(tokens, length))
        return replace(corpus, tokenizer=self.tokenizer)
