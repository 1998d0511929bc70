"""`tokenmill pack`: do the work that a stream would do at its first start."""

import dataclasses

from tokenmill.counts import Count, parse_context
from tokenmill.errors import UsageError
from tokenmill.splits import TRAIN
from tokenmill.stream.inputs import Data, Location, open_inputs
from tokenmill.stream.packing.cache import DurableCache
from tokenmill.stream.packing.conversations import Overlong
from tokenmill.stream.packing.packers import Packing, make_packer
from tokenmill.stream.spec import StreamSpec, options_among
from tokenmill.stream.start import choose_packings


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
    overlong: Overlong | None = None,
) -> dict[str, dict[int, int]]:
    """Pack each source at each context size, and return its rows by source and size.

    What takes long is kept in `cache_dir`, where a `TokenStream` with the same options finds it.
    For "concat" that is the scan for EOS that `boundaries=True` needs in data with no index.
    A `cache_dir` that cannot be written to is an error.
    """
    options = options_among(locals()) | {"context_size": 1, "split": split or TRAIN}
    given = context_size if isinstance(context_size, list | tuple) else [context_size]
    sizes = [parse_context(size) for size in given]
    if not sizes:
        raise UsageError("Give at least one --context-size.")
    spec = StreamSpec.parse(**options)
    inputs, cache = open_inputs(path, spec), DurableCache(**dataclasses.asdict(spec.cache))
    packings, rules, _ = choose_packings(inputs, spec)
    return {
        one.name: {
            size: make_packer(
                one.name, one.tokens, size, chosen, cache, boundaries=True, overlong=rule
            ).rows
            for size in sizes
        }
        for one, chosen, rule in zip(inputs, packings, rules, strict=True)
    }
