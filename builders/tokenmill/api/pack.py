"""`tokenmill pack`: do the work that a stream would do at its first start."""

from tokenmill.counts import Count, parse_context
from tokenmill.errors import UsageError
from tokenmill.splits import TRAIN
from tokenmill.stream.inputs import Data, Location, open_inputs
from tokenmill.stream.packing.packers import PACKINGS, Packing, make_packer
from tokenmill.stream.spec import StreamSpec


def pack(
    path: Data,
    *,
    context_size: Count | list[Count] | tuple[Count, ...],
    packing: Packing = "best-fit",
    cache_dir: Location | None = None,
    split: str | None = None,
    source: str | None = None,
    dtype: str | None = None,
    eos_id: int | None = None,
) -> dict[str, dict[int, int]]:
    """Pack each source at each context size, and return its rows by source and size.

    What takes long is kept in `cache_dir`, where a `TokenStream` with the same options finds it.
    For "concat" that is the scan for EOS that `boundaries=True` needs in data with no index.
    """
    given = context_size if isinstance(context_size, list | tuple) else [context_size]
    sizes = [parse_context(size) for size in given]
    if not sizes:
        raise UsageError("Give at least one --context-size.")
    if packing not in PACKINGS:
        raise UsageError(f"packing is {packing!r}; it must be one of: {', '.join(PACKINGS)}.")
    spec = StreamSpec.parse(
        split=split or TRAIN,
        source=source,
        dtype=dtype,
        eos_id=eos_id,
        cache_dir=cache_dir,
    )
    rows: dict[str, dict[int, int]] = {}
    for one in open_inputs(path, spec):
        for size in sizes:
            packer = make_packer(one.name, one.tokens, size, packing, spec.cache, boundaries=True)
            rows.setdefault(one.name, {})[size] = packer.rows
    return rows
