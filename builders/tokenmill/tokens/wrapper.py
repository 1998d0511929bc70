"""The base of every `Tokens` that keeps another's tokens in their places and changes something.

A wrapper forwards all that it does not override, so documents, the loss mask and the columns come
through it. To change ids as they are read, override `read_into`, and `identity` so that a saved
state can tell the result from its base.
"""

from typing import TYPE_CHECKING, Any

from tokenmill.formats.protocol import Backing, Ids, Names, Offsets, Place, TokenInfo, Tokens

if TYPE_CHECKING:
    import pyarrow as pa


class Wrapper(Tokens):
    """The tokens of `base`, under `info` if that is given."""

    def __init__(self, base: Tokens, info: TokenInfo | None = None) -> None:
        self.base, self.info = base, info or base.info

    def __init_subclass__(cls, **options: Any) -> None:
        """Send the batched reads through a new `read_into`, unless they are overridden with it.

        They would otherwise go straight to `base`, and most rows would come back unchanged.
        """
        super().__init_subclass__(**options)

        def depth(name: str) -> int:
            return next(n for n, owner in enumerate(cls.__mro__) if name in vars(owner))

        for name in ("gather", "read_ranges"):
            if depth("read_into") < depth(name):
                setattr(cls, name, getattr(Tokens, name))

    def __len__(self) -> int:
        return len(self.base)

    def read_into(self, out: Ids, start: int) -> None:
        self.base.read_into(out, start)

    def gather(self, starts: Offsets, out: Ids) -> None:
        self.base.gather(starts, out)

    def read_ranges(self, starts: Offsets, lengths: Offsets, out: Ids) -> None:
        self.base.read_ranges(starts, lengths, out)

    def prefetch(self, start: int, stop: int) -> None:
        self.base.prefetch(start, stop)

    def prefetch_ranges(self, starts: Offsets, lengths: Offsets) -> None:
        self.base.prefetch_ranges(starts, lengths)

    def backing(self) -> Backing:
        return self.base.backing()

    def locate(self, offset: int) -> Place:
        return self.base.locate(offset)

    @property
    def num_documents(self) -> int | None:
        return self.base.num_documents

    def bounds(self, first: int, last: int) -> Offsets:
        return self.base.bounds(first, last)

    def document_at(self, offset: int) -> int:
        return self.base.document_at(offset)

    @property
    def mask(self) -> Tokens | None:
        return self.base.mask

    def column_table(self, first: int, last: int, names: Names = None) -> "pa.Table | None":
        return self.base.column_table(first, last, names)

    def identity(self) -> str:
        return self.base.identity()
