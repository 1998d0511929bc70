"""One source of a stream: its rows, and the order in which each pass takes them.

The order depends on the seed, the source's name and its shape, and never on where it is stored
or how large a cache is. Saved states depend on the constants below.
"""

from dataclasses import dataclass

from tokenmill.formats.protocol import Tokens
from tokenmill.order import Shuffle, derive_key
from tokenmill.stream.inputs import Input
from tokenmill.stream.packing import Packer, default_packing, make_packer
from tokenmill.stream.spec import StreamSpec

# A block is at least 8 MiB, so the partly used cache blocks at its ends add an eighth at most.
_BLOCK_TOKENS = 1 << 22
_GROUPS_A_BLOCK = 8  # for the same reason: a best-fit row may read anywhere in its group
_WINDOWS_A_PASS, _MIN_WINDOW, _MAX_WINDOW = 32, 2, 64
_DECODED_WINDOW_TOKENS = 1 << 25  # compressed blocks are shuffled in memory, not in a disk cache


@dataclass(frozen=True)
class SourceRecord:
    """What a state knows about a source: enough to work out its order without the data."""

    name: str
    first_name: str  # the one that seeds its order; a remix may rename a source
    identity: str
    tokens: int
    packing: str
    rows: int  # in one pass
    block_rows: int | None  # these two are None unless blocks are shuffled
    window_blocks: int | None
    eos_id: int | None  # where the rows depend on it
    revision: str | None
    dropped: bool = False  # by a remix; its cursor is kept in case it comes back

    def order(self, spec: StreamSpec) -> Shuffle:
        key = derive_key(spec.seed, "rows", self.first_name)
        if self.block_rows and self.window_blocks:
            return Shuffle(self.rows, "blocks", key, self.block_rows, self.window_blocks)
        if spec.shuffle == "offsets":
            return Shuffle(self.tokens - spec.context_size, True, key)
        return Shuffle(self.rows, bool(spec.shuffle), key)


@dataclass(frozen=True, eq=False)
class Source:
    """A source's rows, in order, ready to be read."""

    name: str
    tokens: Tokens
    packing: str
    packer: Packer
    rows: int  # in one pass
    order: Shuffle


class Cutter:
    """Cuts one input into rows, as `spec` asks."""

    def __init__(self, one: Input, spec: StreamSpec) -> None:
        self.input, self._spec = one, spec
        self._anywhere = spec.shuffle == "offsets"
        self.packing = spec.packing or ("concat" if self._anywhere else default_packing(one.tokens))
        self._packer = make_packer(
            one.name,
            one.tokens,
            spec.context_size,
            self.packing,
            spec.cache,
            anywhere=self._anywhere,
            boundaries=spec.boundaries,
        )

    def rows(self) -> int:
        if self._anywhere:
            return max(len(self.input.tokens) - 1, 0) // self._spec.context_size
        return self._packer.rows

    def record(self) -> SourceRecord:
        one = self.input
        block_rows, window_blocks = self._blocks()
        return SourceRecord(
            name=one.name,
            first_name=one.name,
            identity=one.tokens.identity(),
            tokens=len(one.tokens),
            packing=self.packing,
            rows=self.rows(),
            block_rows=block_rows,
            window_blocks=window_blocks,
            eos_id=None if self.packing == "concat" else one.tokens.eos_id,
            revision=one.revision,
        )

    def source(self, record: SourceRecord) -> Source:
        packer, order = self._packer, record.order(self._spec)
        return Source(record.name, packer.tokens, self.packing, packer, record.rows, order)

    def _blocks(self) -> tuple[int, int] | tuple[None, None]:
        """The rows of a block and the blocks of a window, if blocks are shuffled."""
        size, stored = len(self.input.tokens), self.input.tokens.info.block_tokens
        if not (self._spec.shuffle == "blocks" or (self._spec.shuffle is True and stored)):
            return None, None
        rows, block = self.rows(), stored or _BLOCK_TOKENS
        if self._packer.groups and not stored:
            block = max(block, _GROUPS_A_BLOCK * size // self._packer.groups)
        block_rows = max((2 * block * rows + size) // max(2 * size, 1), 1)
        if stored:
            return block_rows, max(_DECODED_WINDOW_TOKENS // stored, 1)
        window = -(-rows // (block_rows * _WINDOWS_A_PASS))
        return block_rows, min(max(window, _MIN_WINDOW), _MAX_WINDOW)
