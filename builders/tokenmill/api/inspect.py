"""`inspect` says what token data holds. `verify` reads all of it, and says what is wrong."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any, TypeVar

from numpy.typing import DTypeLike

from tokenmill import storage
from tokenmill.counts import Count, parse_count
from tokenmill.errors import DataError, NotFoundError, TokenmillError, UsageError
from tokenmill.formats.built_check import check_small_files
from tokenmill.formats.corpus import Corpus
from tokenmill.pages.writing import page_file
from tokenmill.parallel.units import Spread, part_is_done
from tokenmill.report import log
from tokenmill.splits import TRAIN
from tokenmill.storage import shown
from tokenmill.tokens.compose import with_bounds
from tokenmill.tokens.open import Data, open_corpus
from tokenmill.tokens.summary import summarise
from tokenmill.tokens.verify import MAX_PROBLEMS, Content, MadeFrom
from tokenmill.tokens.verify_units import Verification, verification

T = TypeVar("T")


class VerifyError(DataError):
    """The data failed verification. `problems` lists what is wrong with it."""

    def __init__(self, problems: list[str]) -> None:
        super().__init__(problems)
        self.problems = problems

    def __str__(self) -> str:
        lines = [f"  - {problem}" for problem in self.problems[:MAX_PROBLEMS]]
        if len(self.problems) > MAX_PROBLEMS:
            lines.append("  - and more")
        return "\n".join(["The data failed verification:", *lines])


def inspect(
    path: Data,
    *,
    split: str | None = None,
    source: str | None = None,
    dtype: DTypeLike | None = None,
    eos_id: int | None = None,
    tokenizer: Any = None,
    partial: bool = False,
    html: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Describe token data: its format, counts by split and source, lengths and a sample.

    With `eos_id`, data that has no index is scanned to count its documents. `html` is a file to
    write a page to, which also has the columns' values, more samples and what a view removed.
    """
    page = None if html is None else page_file(html)
    corpus = _unless_binpack(
        path, lambda: open_corpus(path, dtype=dtype, eos_id=eos_id, partial=partial)
    )
    if isinstance(corpus, str):
        from tokenmill.sparse import files

        if page:
            raise UsageError("--html draws token data, and this is BINPACK. Leave it out.")
        return {"location": shown(corpus)} | files.describe(corpus)
    corpus = _narrowed(corpus, split, source)
    if eos_id is not None:
        cut = {
            name: {key: with_bounds(tokens) for key, tokens in sources.items()}
            for name, sources in corpus.splits.items()
        }
        corpus = dataclasses.replace(corpus, splits=cut)
    summary = summarise(corpus, tokenizer)
    if corpus.view and (split, source) != (None, None):
        named = {"split": split, "source": source}
        only = " of ".join(f"the {kind} {name}" for kind, name in reversed(named.items()) if name)
        summary["notes"].append(f"Only {only} is shown, but removals count the whole view.")
    if page:
        from tokenmill.pages.dataset import write_dataset_page
        from tokenmill.pages.removals import Only

        write_dataset_page(page, corpus, summary, tokenizer, Only(split, source))
    return summary


def verify(
    path: Data,
    *,
    split: str | None = None,
    source: str | None = None,
    dtype: DTypeLike | None = None,
    eos_id: int | None = None,
    vocab_size: Count | None = None,
    tokenizer: Any = None,
    partial: bool = False,
    workers: Count | None = None,
    ray: str | None = None,
    part: str | tuple[int, int] | None = None,
) -> dict[str, Any]:
    """Read everything. Raise a `DataError` that lists the problems, or return what was checked.

    `tokenizer` supplies `eos_id` and `vocab_size` for data that does not state them. A `part`
    passes no verdict, and returns only a `summary`: the last call, without `part`, reports for all.
    """
    spread = Spread.parse(workers, ray, part)
    size = None if vocab_size is None else parse_count(vocab_size, "vocab_size")
    if tokenizer is not None:
        from tokenmill.tokenizer import load_tokenizer

        spec = load_tokenizer(tokenizer, need_eos=False)
        size, eos_id = size or spec.vocab_size, spec.eos_id if eos_id is None else eos_id
    corpus = _unless_binpack(
        path,
        lambda: open_corpus(path, dtype=dtype, eos_id=eos_id, vocab_size=size, partial=partial),
    )
    if isinstance(corpus, str):
        from tokenmill.sparse import files

        if spread != Spread():
            raise UsageError(
                "BINPACK is read by one process. Leave out --workers, --ray and --part."
            )
        if problems := list(files.check(corpus)):
            raise VerifyError(problems)
        positions = files.describe(corpus)["documents"]
        return {
            "tokens": None,
            "documents": positions,
            "checked": ["sizes", "targets"],
            "warnings": [],
        }
    with verification(_narrowed(corpus, split, source), spread) as run:
        problems, report = _verify_tokens(run)
    if problems:
        raise VerifyError(problems)
    return report


def _verify_tokens(run: Verification) -> tuple[list[str], dict[str, Any]]:
    """Return the problems, and a report of what was checked."""
    corpus, manifest = run.corpus, run.corpus.origin
    made_from: MadeFrom = "other"
    problems: list[str] = []
    stored = corpus
    if corpus.view:
        from tokenmill.tokens.view import check_view, drawn_from  # a slow import

        if damaged := list(check_view(corpus)):
            return damaged, {}
        stored = drawn_from(corpus)
    if manifest:
        made_from = "features" if manifest.targets else "copied" if manifest.verbatim else "text"
        kept = {s: {n: manifest.splits[s][n] for n in names} for s, names in stored.splits.items()}
        narrowed = dataclasses.replace(manifest, splits=kept)
        problems += check_small_files(stored.location, narrowed)
        problems += run.shards(stored.location, narrowed)
    omits_eos, bos_id = (manifest.omits_eos, manifest.bos_id) if manifest else (False, None)
    files_are_whole = not problems
    parts = {
        split if len(sources) == 1 else f"{split}/{name}": tokens
        for split, sources in corpus.splits.items()
        for name, tokens in sources.items()
    }
    warnings: list[str] = []
    largest, eos_checked = max(map(len, parts.values())), False
    contents = []
    for label, tokens in parts.items():
        no_eos = omits_eos or tokens.mask is not None  # a conversation ends as its template says
        contents.append(Content(tokens, made_from, label, len(tokens) == largest, no_eos, bos_id))
    scans = run.scans(contents)
    if run.spread.part:
        return [], {"summary": part_is_done("checked")}
    for content, own in zip(contents, scans, strict=True):
        try:
            findings = content.findings(own)
        except NotFoundError:
            if files_are_whole:
                raise
            continue
        problems += findings.problems
        warnings += findings.warnings
        eos_checked |= findings.eos_checked
    if made_from == "features" and not problems:
        from tokenmill.sparse import files

        problems += files.check(corpus.location)
    for warning in warnings:
        log.warning("%s", warning)
    if problems:
        return problems, {}

    first = next(iter(parts.values()))
    documents = [tokens.num_documents for tokens in parts.values()]
    checked = {
        "checksums": manifest is not None,
        "sizes": True,
        "indexes": None not in documents and (manifest is not None or not first.info.row_length),
        f"ids below {first.vocab_size or 0:,}": first.vocab_size is not None,
        "width": made_from in ("copied", "other"),
        "runs of zeros": made_from in ("copied", "other"),
        "BOS": bos_id is not None,
        "EOS": eos_checked,
        "targets": made_from == "features",
    }
    return [], {
        "tokens": sum(map(len, parts.values())),
        "documents": None if None in documents else sum(filter(None, documents)),
        "checked": [name for name, done in checked.items() if done],
        "warnings": warnings,
    }


def _unless_binpack(path: Data, open_it: Callable[[], T]) -> T | str:
    """Call `open_it`. If that fails because the files are BINPACK, return their location."""
    try:
        return open_it()
    except (DataError, NotFoundError) as error:
        from tokenmill.sparse import files

        only = path[0] if isinstance(path, list | tuple) and len(path) == 1 else path
        try:
            if isinstance(only, str | os.PathLike) and files.is_binpack(only):
                return storage.pin(only)
        except TokenmillError:
            pass  # the error from `open_it` says more than this one
        raise error from None


def _narrowed(corpus: Corpus, split: str | None, source: str | None) -> Corpus:
    """Keep only the split and the source that were named."""
    if split is not None:
        sources = corpus.sources(split, source)
        aliases = (corpus.split_named(split), TRAIN)  # a file named alone counts as train
        splits = {next(name for name in aliases if name in corpus.splits): sources}
    elif source is not None:
        having = [name for name, sources in corpus.splits.items() if source in sources]
        splits = {name: corpus.sources(name, source) for name in having or corpus.splits}
    else:
        return corpus
    return dataclasses.replace(corpus, splits=splits)
