"""One source of a stream: its rows, and the order in which each pass takes them.

The order depends on the seed, the source's name and its shape, and never on where it is stored
or how large a cache is. Saved states depend on the constants below.

A source is shuffled as rows of one context. If its packing can divide a row into equal shorter
ones, that is the run's longest context; otherwise it is the context of the step.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tokenmill.errors import UsageError
from tokenmill.formats.protocol import Tokens
from tokenmill.order import Shuffle, derive_key
from tokenmill.stream.inputs import OpenedSource
from tokenmill.stream.packing.conversations import UNSET
from tokenmill.stream.packing.packers import make_packer
from tokenmill.stream.packing.pieces import Packer
from tokenmill.stream.restrict import Restriction
from tokenmill.stream.spec import StreamSpec
from tokenmill.stream.token_ranges import TokenRanges

# A block is at least 8 MiB, so the partly used cache blocks at its ends add an eighth at most.
_BLOCK_TOKENS = 1 << 22
_GROUPS_A_BLOCK = 8  # for the same reason: a best-fit row may read anywhere in its group
_WINDOWS_A_PASS, _MIN_WINDOW, _MAX_WINDOW = 32, 2, 64
_DECODED_WINDOW_TOKENS = 1 << 25  # compressed blocks are shuffled in memory, not in a disk cache


class Context(NamedTuple):
    """The context of a step, and the longest one that the run had planned for by then."""

    size: int
    longest: int


class Cut(NamedTuple):
    """How many rows a source gives at one context, how they are shuffled, and what is lost."""

    rows: int  # in one pass
    block_rows: int | None  # these two are None unless blocks are shuffled
    window_blocks: int | None
    overlong: int = 0  # these three are the packer's `Losses`
    lost_tokens: int = 0
    lost_targets: int = 0


@dataclass(frozen=True)
class SourceRecord:
    """What a state knows about a source: enough to work out its order without the data."""

    name: str
    first_name: str  # the one that seeds its order; a remix may rename a source
    identity: str
    tokens: int
    packing: str
    overlong: str | None  # None unless it is packed as conversations, which 0.2 never did
    eos_id: int | None  # where the rows depend on it
    revision: str | None
    dropped: bool  # by a remix; its cursor is kept in case it comes back

    # Counting rows may take a scan, so these are known only where the source has had a weight.
    divisible: bool | None
    cuts: Mapping[int, Cut]  # by the context at which it is shuffled

    aliases: tuple[str, ...]  # what it shares with a copy of it, which a state may move to
    restrictions: tuple[Restriction, ...]

    @property
    def identities(self) -> set[str]:
        return {self.identity, *self.aliases}

    @property
    def has_overlong(self) -> bool:
        """Whether the `overlong` rule has made a difference to its rows."""
        return any(cut.overlong for cut in self.cuts.values())

    def shuffled_at(self, context: Context) -> int:
        """Return the length of the rows that are shuffled, of which a step's rows may be parts."""
        return context.longest if self.divisible else context.size

    def rows(self, context: Context) -> int:
        """Count the rows of one pass. The result is 0 if the source was never cut for `context`."""
        size = self.shuffled_at(context)
        return self.cuts[size].rows * (size // context.size) if size in self.cuts else 0

    def order(self, spec: StreamSpec, context: Context) -> Shuffle:
        size, key = self.shuffled_at(context), derive_key(spec.seed, "rows", self.first_name)
        (rows, block_rows, window_blocks, *_), parts = self.cuts[size], size // context.size
        if block_rows and window_blocks:
            return Shuffle(rows, "blocks", key, block_rows, window_blocks, parts)
        if spec.shuffle == "offsets":
            # Under one key, two ranges of nearly one length are permuted nearly alike.
            key = key if size == spec.context_size.at(0) else derive_key(key, size)
            return Shuffle(self.tokens - size, True, key)
        return Shuffle(rows, bool(spec.shuffle), key, parts=parts)


def check_same_rows(old: SourceRecord, new: SourceRecord) -> None:
    """Refuse `new` if, as far as both are known, it gives other rows than `old`."""
    fields = ["tokens", "packing"]
    # Rows that were cut with no EOS need one only as padding, so it may become known later.
    if old.eos_id is not None:
        fields.append("eos_id")
    if old.has_overlong:
        fields.append("overlong")
    if old.divisible is not None and new.divisible is not None:
        fields.append("divisible")
    pairs = [(field, getattr(old, field), getattr(new, field)) for field in fields]
    for size in old.cuts.keys() & new.cuts.keys():
        pairs += zip(Cut._fields, old.cuts[size], new.cuts[size], strict=True)
    for field, then, now in pairs:
        if then != now:
            raise UsageError(
                f"The state was saved with {field}={then!r} for the source {new.name!r}, but this "
                f"stream has {field}={now!r}, which gives other rows. "
                "Make the stream with the data and options that it had then."
            )


@dataclass(frozen=True, eq=False)
class SourceRows:
    """A source's rows at one context, in order, ready to be read."""

    name: str
    tokens: Tokens
    packing: str
    packer: Packer
    rows: int  # in one pass
    order: Shuffle

    @property
    def is_local(self) -> bool:
        """Whether its rows are read straight from a disk, with no cache of ours between."""
        return not (self.tokens.info.remote or self.tokens.info.block_tokens)


class RowCutter:
    """Cuts one source into rows of any context. `overlong` is as `make_packer` takes it."""

    def __init__(
        self, one: OpenedSource, packing: str, overlong: str | None, spec: StreamSpec
    ) -> None:
        self.input, self.packing, self.overlong, self._spec = one, packing, overlong, spec
        self._anywhere = spec.shuffle == "offsets"
        self._identity = one.tokens.identity()
        self.removals: dict[str, TokenRanges] = {}  # by checksum
        restrictions = []
        for step, ranges in one.removals:  # if two views remove the same, the earlier one counts
            if (checksum := ranges.checksum()) not in self.removals:
                self.removals[checksum] = ranges
                restrictions.append(Restriction(step, checksum, ranges.tokens))
        self._restrictions = tuple(sorted(restrictions))
        self._packers: dict[int, Packer] = {}
        self._packer(spec.longest_context)  # refuses a packing that this data cannot have

    def continuing(self, saved: SourceRecord, spec: StreamSpec, keep_packing: bool) -> "RowCutter":
        """Return a cutter for `spec` that packs a masked source as a saved state did.

        With `keep_packing`, the packing is the user's own choice, and is not taken from the state.
        """
        packing, overlong = self.packing, self.overlong
        if self.input.tokens.mask is not None and (packing == saved.packing or not keep_packing):
            packing = saved.packing
            if saved.overlong is None or overlong in (None, UNSET):
                overlong = saved.overlong
        is_same = (packing, overlong) == (self.packing, self.overlong)
        if is_same and spec.boundaries == self._spec.boundaries:
            return self
        return RowCutter(self.input, packing, overlong, spec)

    def record(self, contexts: Iterable[Context] = ()) -> SourceRecord:
        """Describe the source for a state, with its rows counted for each of `contexts`."""
        one, divisible, cuts = self.input, None, {}
        for context in contexts:
            divisible = self._packer(context.longest).shorter(context.size) is not None
            size = context.longest if divisible else context.size
            cuts[size] = self._cut(size)
        return SourceRecord(
            name=one.name,
            first_name=one.name,
            identity=self._identity,
            tokens=len(one.tokens),
            packing=self.packing,
            overlong=self.overlong,
            eos_id=None if self.packing == "concat" else one.tokens.eos_id,
            revision=one.revision,
            dropped=False,
            divisible=divisible,
            cuts=cuts,
            aliases=one.aliases,
            restrictions=self._restrictions,
        )

    def source(self, record: SourceRecord, spec: StreamSpec, context: Context) -> SourceRows:
        """Put the source's rows in the order of the run that `record` and `spec` belong to."""
        check_same_rows(record, self.record([context]))
        packer = self._packer(record.shuffled_at(context))
        if packer.context != context.size:
            shorter = packer.shorter(context.size)
            assert shorter is not None
            packer = shorter
        rows, order = record.rows(context), record.order(spec, context)
        return SourceRows(record.name, packer.tokens, self.packing, packer, rows, order)

    def _packer(self, size: int) -> Packer:
        if size not in self._packers:
            self._packers[size] = make_packer(
                self.input.name,
                self.input.tokens,
                size,
                self.packing,
                self._spec.cache,
                anywhere=self._anywhere,
                boundaries=bool(self._spec.boundaries),
                overlong=self.overlong,
            )
        return self._packers[size]

    def _cut(self, size: int) -> Cut:
        packer, shuffle = self._packer(size), self._spec.shuffle
        length, stored = len(self.input.tokens), self.input.tokens.info.block_tokens
        rows = max(length - 1, 0) // size if self._anywhere else packer.rows
        if not (shuffle == "blocks" or (shuffle is True and stored)):
            return Cut(rows, None, None, *packer.losses)
        block = stored or _BLOCK_TOKENS
        if packer.groups and not stored:
            block = max(block, _GROUPS_A_BLOCK * length // packer.groups)
        block_rows = max((2 * block * rows + length) // max(2 * length, 1), 1)
        if stored:
            return Cut(rows, block_rows, max(_DECODED_WINDOW_TOKENS // stored, 1), *packer.losses)
        window = -(-rows // (block_rows * _WINDOWS_A_PASS))
        return Cut(rows, block_rows, min(max(window, _MIN_WINDOW), _MAX_WINDOW), *packer.losses)
