"""Find what ruins a training run in the ids themselves, in one pass and flat memory.

Ids past the vocabulary, long runs of zeros, stretches of the wrong width, and EOS tokens that are
doubled or absent. Real corpora hold the odd empty or cut document, so an EOS fault is a problem
from one document in a hundred, and a warning below that.

Any range of the ids can be scanned by itself. It gives a few tallies, which add up to the findings.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tokenmill.errors import DataError, NotFoundError
from tokenmill.formats import width
from tokenmill.formats.protocol import Ids, Offsets, Tokens
from tokenmill.tokens.compose import scan, scan_bounds

ZERO_RUN = 128  # a lost disk sector of 32-bit ids
ANY_VOCABULARY = 1 << 24
MAX_PROBLEMS = 20
UNIT_TOKENS = 1 << 26

_LAST_IDS = (50256, 100257, 199999)  # the EOS of GPT-2, cl100k and o200k: each its largest id
_WIDTH_SAMPLE, _WIDTH_STRIDE = 1 << 10, 1 << 15

# What the data was made from decides what can be a fault: "text" that a build tokenised ends each
# document with an EOS and may hold anything else; ids that a build "copied" may be cut anywhere;
# "features" are not language; and of "other" tools' files nothing is known.
MadeFrom = Literal["text", "copied", "features", "other"]


@dataclass
class Findings:
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    eos_checked: bool = field(default=False, compare=False)


def guess_eos(tokens: Tokens) -> tuple[int, str] | None:
    """Guess the EOS of data that states none, and give the reason."""
    if tokens.info.row_length:
        return None
    if (count := tokens.num_documents or 0) >= 8:
        ends = np.unique(tokens.bounds(0, min(count, 256)))[1:]
        last = np.empty((len(ends), 1), tokens.dtype)
        tokens.gather(ends - 1, last)
        for token, times in Counter(last[:, 0].tolist()).most_common(1):
            if times >= max(8, 0.9 * len(ends)):
                return token, "documents end with it"
    largest = int(tokens[: 1 << 19].max(initial=0))
    return (largest, "the largest id, as in OpenAI's tokenizers") if largest in _LAST_IDS else None


@dataclass(frozen=True)
class Content:
    """One source of one split, and what is expected of its ids."""

    tokens: Tokens
    made_from: MadeFrom
    label: str
    expect_eos: bool = True  # False for a small split, which may lie within one long document
    omits_eos: bool = False  # documents are known to end with none
    bos_id: int | None = None  # with which each document must begin

    def ranges(self) -> list[tuple[int, int]]:
        """Cut the ids into units, of whole blocks where the format has them."""
        block, size = self.tokens.info.block_tokens or 1, len(self.tokens)
        step = max(UNIT_TOKENS // block, 1) * block
        return [(start, min(start + step, size)) for start in range(0, size, step)]

    def scan(self, start: int, stop: int) -> dict[str, Any]:
        """Check one range. Return, as plain data, each check's tallies or what stopped the scan."""
        done = start
        try:
            checks = self._checks()
            for check in checks:
                check.begin(start, stop)
            for at, ids in scan(self.tokens, start=start, stop=stop):
                for check in checks:
                    check.feed(at, ids)
                done = at + len(ids)
        except DataError as error:
            return {"unreadable": [str(error), *_unreadable_blocks(self.tokens, done, stop)]}
        except NotFoundError as error:
            return {"missing": str(error)}
        return {"tallies": [{k: astuple(v) for k, v in each.tallies.items()} for each in checks]}

    def findings(self, scans: Sequence[dict[str, Any]]) -> Findings:
        """Add up the scans of all the ranges, in order."""
        if missing := next((each["missing"] for each in scans if "missing" in each), None):
            raise NotFoundError(missing)
        if unreadable := [problem for each in scans for problem in each.get("unreadable", ())]:
            return Findings(list(dict.fromkeys(unreadable)))
        findings = Findings()
        for place, check in enumerate(self._checks()):
            for each in scans:
                for name, tally in each["tallies"][place].items():
                    check.tallies[name].merge(_FaultCount(*tally))
            findings.eos_checked |= isinstance(check, _Eos) and check.id is not None
            for serious, text in check.report():
                (findings.problems if serious else findings.warnings).append(
                    f"{self.label}: {text}"
                )
        return findings

    def _checks(self) -> list["_Check"]:
        checks: list[_Check] = [_Range(self.tokens)]
        if self.made_from in ("copied", "other"):
            checks += [_Zeros(self.tokens), _Width(self.tokens)]
        if self.bos_id is not None:
            checks.append(_Bos(self.tokens, self.bos_id))
        if self.made_from in ("text", "other") and not self.omits_eos:
            checks.append(_Eos(self.tokens, self.made_from == "text", self.expect_eos))
        return checks


def _unreadable_blocks(tokens: Tokens, start: int, stop: int) -> Iterator[str]:
    """Yield the first fault of each later block, so that one run names all to fetch again."""
    if not (size := tokens.info.block_tokens):
        return
    faults, row = 0, tokens.info.row_length or 1
    for first in range(start - start % size, stop, size):
        try:
            tokens[first : first + row]  # one row touches every chunk of its block
        except DataError as error:
            yield str(error)
            if (faults := faults + 1) > MAX_PROBLEMS:
                return


@dataclass
class _FaultCount:
    """Counts the places where a fault occurs, and keeps the first."""

    count: int = 0
    first: int = 0
    longest: int = 0

    def add(self, offsets: Offsets, longest: int = 0) -> None:
        if len(offsets):
            self.merge(_FaultCount(len(offsets), int(offsets[0]), longest))

    def merge(self, later: "_FaultCount") -> None:
        self.first = self.first if self.count else later.first
        self.count, self.longest = self.count + later.count, max(self.longest, later.longest)


class _Check:
    """Looks for one kind of fault. All that it learns from the ids is in its `tallies`."""

    def __init__(self, tokens: Tokens) -> None:
        self.tokens = tokens
        self.tallies: defaultdict[str, _FaultCount] = defaultdict(_FaultCount)
        self.found = self.tallies["found"]

    def begin(self, start: int, stop: int) -> None:
        """Prepare to be fed this range, in order."""

    def feed(self, start: int, ids: Ids) -> None:
        raise NotImplementedError

    def report(self) -> Iterator[tuple[bool, str]]:
        """Yield each finding, and whether it is a problem rather than a warning."""
        raise NotImplementedError

    def place(self, offset: int) -> str:
        file, inside = self.tokens.locate(offset)
        return f"token {inside:,}" + (f" of {file}" if file else "")


class _Range(_Check):
    def feed(self, start: int, ids: Ids) -> None:
        limit = self.tokens.vocab_size or ANY_VOCABULARY
        if int(ids.max()) >= limit or (ids.dtype.kind == "i" and ids.min() < 0):
            self.found.add(np.flatnonzero((ids >= limit) | (ids < 0)) + start)

    def report(self) -> Iterator[tuple[bool, str]]:
        if self.found.count:
            size, first = self.tokens.vocab_size, self.found.first
            vocabulary = f"the vocabulary of {size:,}" if size else "any vocabulary"
            text = (
                f"ids outside {vocabulary}: {self.found.count:,}. The first is "
                f"{self.tokens[first]}, {self.place(first)}. The data is damaged, or comes from "
                "another tokenizer."
            )
            yield True, text


class _Zeros(_Check):
    """A run belongs to the range in which it starts, and is followed past the end of that."""

    def begin(self, start: int, stop: int) -> None:
        self._start, self._stop = start, stop
        # The start of a run that reaches the end of what was fed.
        self._open = [start - 1] if start and self.tokens[start - 1] == 0 else []

    def _end_of_run(self, at: int) -> int:
        for start, ids in scan(self.tokens, start=at):
            if ids.any():
                return start + int((ids != 0).argmax())
        return len(self.tokens)

    def feed(self, start: int, ids: Ids) -> None:
        zero = np.concatenate([[bool(self._open)], ids == 0])
        edges = np.flatnonzero(zero[1:] != zero[:-1]) + start
        edges = np.concatenate([np.array(self._open, np.int64), edges])
        if len(edges) % 2 and start + len(ids) == self._stop and edges[-1] >= self._start:
            edges = np.append(edges, self._end_of_run(self._stop))
        self._open = edges[len(edges) // 2 * 2 :].tolist()
        runs = edges[: len(edges) // 2 * 2].reshape(-1, 2)
        starts, stops = runs[(runs[:, 1] - runs[:, 0] >= ZERO_RUN) & (runs[:, 0] >= self._start)].T
        if row := self.tokens.info.row_length:
            padding = (stops - starts < row) & ((stops % row == 0) | (starts % row == 0))
            self.tallies["padding"].add(starts[padding])
            starts, stops = starts[~padding], stops[~padding]
        self.found.add(starts, int((stops - starts).max(initial=0)))

    def report(self) -> Iterator[tuple[bool, str]]:
        if self.found.count:
            text = (
                f"long runs of zeros: {self.found.count:,}, of up to {self.found.longest:,} "
                f"tokens. The first starts at {self.place(self.found.first)}. Space was set aside "
                "and never written, or a copy was interrupted: make the file again."
            )
            yield True, text
        if padded := self.tallies["padding"].count:
            yield False, f"{padded:,} rows seem to be padded with zeros."


class _Width(_Check):
    """Finds stretches of another width, as from a wrong header or a `cat` of unlike files."""

    def feed(self, start: int, ids: Ids) -> None:
        places = np.arange(0, len(ids), _WIDTH_STRIDE)
        verdicts = width.judge([ids[at : at + _WIDTH_SAMPLE].tobytes() for at in places])
        differs = verdicts.contradict(ids.dtype)
        self.found.add(places[differs] + start)

    def report(self) -> Iterator[tuple[bool, str]]:
        if self.found.count:
            sample = self.tokens[self.found.first : self.found.first + _WIDTH_SAMPLE]
            shown = int(width.judge([sample.tobytes()]).widths[0])
            text = (
                f"wrong width: around {self.place(self.found.first)} the ids look like "
                f"{width.DTYPES[shown]}, not {self.tokens.dtype} "
                f"({width.REASONS[shown]}). Write the data again in one width."
            )
            yield True, text


class _IndexWalk:
    """Follows a scan through the document index."""

    def __init__(self, tokens: Tokens, start: int) -> None:
        self._index = scan_bounds(tokens, tokens.document_at(start) if start else 0)
        self._bounds: Offsets = np.zeros(0, np.int64)

    def within(self, start: int, stop: int) -> Offsets:
        """Return the distinct bounds from `start` to `stop` inclusive, reading the index on."""
        while not len(self._bounds) or self._bounds[-1] <= stop:
            if (more := next(self._index, None)) is None:
                break
            self._bounds = np.concatenate([self._bounds, more[1]])
        bounds = self._bounds[: self._bounds.searchsorted(stop, "right")]
        self._bounds = self._bounds[self._bounds.searchsorted(stop) :]
        return bounds[np.diff(bounds, prepend=start - 1) > 0]


class _Bos(_Check):
    def __init__(self, tokens: Tokens, bos_id: int) -> None:
        super().__init__(tokens)
        self._id = bos_id

    def begin(self, start: int, stop: int) -> None:
        self._index = _IndexWalk(self.tokens, start)

    def feed(self, start: int, ids: Ids) -> None:
        bounds = self._index.within(start, start + len(ids))
        begins = bounds[bounds < start + len(ids)]
        self.found.add(begins[ids[begins - start] != self._id])

    def report(self) -> Iterator[tuple[bool, str]]:
        if self.found.count:
            text = (
                f"absent BOS ({self._id}): {self.found.count:,} documents do not begin with it, "
                f"first at {self.place(self.found.first)}. A model cannot tell where those start."
            )
            yield True, text


class _Eos(_Check):
    """Finds absent and doubled EOS. `found` counts each that follows another in one document."""

    def __init__(self, tokens: Tokens, exact: bool, expected: bool) -> None:
        super().__init__(tokens)
        self._exact = exact  # whether every document must end with it, as a build's do
        self._expected = expected
        guess = guess_eos(tokens) if tokens.eos_id is None else None
        self.id = guess[0] if guess else tokens.eos_id
        self._indexed = tokens.num_documents is not None and not tokens.info.row_length
        self._seen, self._documents, self._unended, self._unbegun = (
            self.tallies[name] for name in ("seen", "documents", "unended", "unbegun")
        )

    def begin(self, start: int, stop: int) -> None:
        self._index = _IndexWalk(self.tokens, start if self._indexed else 0)
        self._previous = bool(start and self.tokens[start - 1] == self.id)

    def feed(self, start: int, ids: Ids) -> None:
        stop = start + len(ids)
        bounds = self._index.within(start, stop) if self._indexed else np.zeros(0, np.int64)
        if self.id is None:
            return
        is_eos: NDArray[np.bool_] = np.concatenate([[self._previous], ids == self.id])
        self._previous = bool(is_eos[-1])
        places = np.flatnonzero(is_eos[1:])
        self._seen.count += len(places)
        begins, ends = bounds[bounds < stop] - start, bounds[bounds > start] - start
        self.found.add(np.setdiff1d(places[is_eos[places]], begins, assume_unique=True) + start)
        self._documents.count += len(begins)
        self._unbegun.add(begins[~is_eos[begins + 1]] + start)
        self._unended.add(ends[~is_eos[ends]] + start - 1)

    def report(self) -> Iterator[tuple[bool, str]]:
        rows, stated = self.tokens.info.row_length, self.tokens.eos_id is not None
        if self.id is None:
            if not rows:
                yield False, "the EOS is not known, so it was not checked. Pass --eos-id."
            return
        eos = f"EOS ({self.id}{'' if stated else ', a guess'})"
        documents = self._documents.count or self._seen.count - self.found.count
        if self.found.count and not self._exact:
            common = self.found.count * (100 if stated else 2) >= documents
            text = (
                f"doubled {eos}: {self.found.count:,} times in {documents:,} documents, first at "
                f"{self.place(self.found.first)}. It was added twice, or the documents are empty"
                f"{' or padded' if rows else ''}."
            )
            yield common and not rows, text
        if self._indexed:
            # Some tools put the delimiter before each document.
            leads = not self._exact and self._unbegun.count < self._unended.count
            bare = self._unbegun if leads else self._unended
            cut_short = bare.first == (0 if leads else len(self.tokens) - 1) and documents > 1
            if bare.count > (cut_short and not self._exact):
                text = (
                    f"absent {eos}: {bare.count:,} of {documents:,} documents do not "
                    f"{'begin' if leads else 'end'} with it, first at {self.place(bare.first)}. "
                    "A model cannot tell where those end."
                )
                yield self._exact or (stated and bare.count * 100 >= documents), text
        elif not self._seen.count and not rows and self._expected:
            text = f"absent {eos}: it never occurs. The id is wrong, or documents run together."
            yield True, text
