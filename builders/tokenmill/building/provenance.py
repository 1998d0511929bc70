"""Where copied tokens came from, and what of that may be published.

A copy of a built dataset or a view inherits its inputs with their licences, the command that first
built it, and the commands that cleaned it. A filter's strings may name exactly what was removed,
such as a person's url, so they are blanked in everything that is copied or published.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from tokenmill import storage
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.manifest import InputRecord, Manifest

SQL_FLAGS = ("--where", "--group-by", "--order-by", "--concat-by", "--repeat", "--on", "--label")
HIDDEN = "..."


@dataclass(frozen=True)
class Provenance:
    inputs: Sequence[InputRecord] = ()
    tokenizer_name: str | None = None
    built_by: Sequence[str] = ()  # the command that tokenised the text
    selected_by: Sequence[Sequence[str]] = ()  # the commands that made views, oldest first
    omits_eos: bool = False
    bos_id: int | None = None
    retokenised_from: Sequence[str] = ()  # the names of the earlier tokenizers, oldest first

    def retokenised(self, old_name: str) -> "Provenance":
        """Return the history of the same documents under another tokenizer."""
        earlier = [*self.retokenised_from, self.tokenizer_name or old_name]
        return Provenance(
            self.inputs, None, self.built_by, self.selected_by, retokenised_from=earlier
        )

    def applied_to(self, manifest: Manifest) -> Manifest:
        """Put this history into the manifest of a copy."""
        if self == Provenance():
            return manifest
        history = {
            "built_by": list(self.built_by),
            "selected_by": list(map(list, self.selected_by)),
            "retokenised_from": list(self.retokenised_from),
            "no_eos": self.omits_eos and manifest.eos_id is None,
        }
        options = manifest.options | {key: value for key, value in history.items() if value}
        inputs = manifest.inputs
        if self.inputs:
            options["copied_from"] = [
                {"name": one.name, "sources": one.sources, "revision": one.revision}
                for one in inputs
            ]
            inputs = list(self.inputs)
        name = self.tokenizer_name or manifest.tokenizer_name
        bos_id = manifest.bos_id
        if bos_id is None and manifest.row_length is None:  # windows begin anywhere in a document
            bos_id = self.bos_id
        return without_literals(
            replace(manifest, options=options, inputs=inputs, tokenizer_name=name, bos_id=bos_id)
        )


def first_command(manifest: Manifest) -> list[str]:
    """Return the command that tokenised a dataset, even if it has been copied since."""
    return list(manifest.options.get("built_by") or manifest.command)


def provenance_of(corpus: Corpus) -> Provenance:
    """Collect the history of a built dataset or a view. Other tools' files have none."""
    if corpus.parts:
        return _provenance_of_parts(corpus.parts)
    commands = corpus.view.commands if corpus.view else []
    if (origin := corpus.origin) is None:
        return Provenance(selected_by=commands)
    bases = _base_sources(corpus)
    inputs = [
        replace(one, sources=fed)
        for one in origin.inputs
        if (fed := sorted(name for name in bases if bases[name] & {*one.sources}))
    ]
    earlier = origin.options.get("selected_by", [])
    return Provenance(
        inputs,
        origin.tokenizer_name,
        first_command(origin),
        [*earlier, *commands],
        origin.omits_eos,
        origin.bos_id,
        origin.options.get("retokenised_from", ()),
    )


def _provenance_of_parts(corpora: Mapping[str, Corpus]) -> Provenance:
    """Join the histories of datasets that each become one source."""
    found = {source: provenance_of(corpus) for source, corpus in corpora.items()}
    selected_by = [words for one in found.values() for words in one.selected_by]
    if not any(one.inputs for one in found.values()):
        return Provenance(selected_by=selected_by)
    inputs = [
        replace(entry, sources=[source])
        for source, one in found.items()
        for entry in one.inputs or [InputRecord(storage.public(corpora[source].location), [])]
    ]
    name = next(filter(None, (one.tokenizer_name for one in found.values())), None)
    return Provenance(inputs, name, selected_by=selected_by)


def _base_sources(corpus: Corpus) -> dict[str, set[str]]:
    """Map each source to the sources of the built dataset that its documents come from."""
    bases: dict[str, set[str]] = {}
    for split, sources in corpus.splits.items():
        selected = corpus.view.splits.get(split, {}) if corpus.view else {}
        for name in sources:
            bases.setdefault(name, set()).update(
                selected[name].bases if name in selected else [name]
            )
    return bases


def without_literals(manifest: Manifest) -> Manifest:
    """Blank the strings in every filter that `manifest` records: SQL, and a recipe's values."""
    options = dict(manifest.options)
    if commands := options.get("selected_by"):
        options["selected_by"] = [
            [
                _sql_without_literals(word) if before in SQL_FLAGS else word
                for before, word in pairwise(["", *words])
            ]
            for words in commands
        ]
    if reading := options.get("reading"):
        options["reading"] = {name: _hide_filter_values(one) for name, one in reading.items()}
    return replace(manifest, options=options)


def _hide_filter_values(settings: Mapping[str, Any]) -> Mapping[str, Any]:
    def hidden(test: Mapping[str, Any]) -> dict[str, Any]:
        has_strings = any(isinstance(value, str) for value in test["values"])
        return {**test, "values": [HIDDEN] if has_strings else test["values"]}

    if "filters" not in settings:
        return settings
    filters = {name: list(map(hidden, tests)) for name, tests in settings["filters"].items()}
    return {**settings, "filters": filters}


def _sql_without_literals(sql: str) -> str:
    """Replace each string with `'...'` and drop comments, as DuckDB's own scanner finds them."""
    import duckdb

    text = sql.encode(errors="replace")  # the scanner counts bytes
    tokens = duckdb.tokenize(text.decode())
    stops = [*(start for start, _ in tokens[1:]), len(text)]
    words = []
    for (start, kind), stop in zip(tokens, stops, strict=False):
        word = text[start:stop].decode()  # with the space, and perhaps a comment, that follows it
        if kind == duckdb.token_type.string_const:
            words.append(f"'{HIDDEN}'" + (" " if word[-1:].isspace() else ""))
        else:
            words.append(re.sub(r"(?s)(--|/\*).*", " ", word))
    return "".join(words).strip()
