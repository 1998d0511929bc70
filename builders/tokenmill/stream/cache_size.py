"""How large a cache a stream needs, so that it fetches remote data only once a pass."""

from collections.abc import Iterable

from tokenmill import storage
from tokenmill.counts import format_bytes
from tokenmill.errors import UsageError
from tokenmill.formats.zarr import decoded as zarr_blocks
from tokenmill.report import log
from tokenmill.storage.checksums import BLOCK
from tokenmill.stream.source import SourceRows
from tokenmill.tokens.labels import MaskInSign

_SLACK = 1.25  # ranks do not leave a window at the same moment
_INDEX_BLOCKS = 6  # a Megatron index has three tables, and a read of each may touch two blocks


def check_cache(sources: list[SourceRows], boundaries: bool, step_tokens: int) -> None:
    """Refuse a disk cache that cannot hold the ids that these sources keep coming back to.

    One that holds those, but not all else that is in use, gets a warning. `step_tokens` is the
    largest step, on all ranks together.
    """
    _check_decoded([source for source in sources if source.tokens.info.block_tokens])
    cached, limit = _cached(sources)
    if not limit or limit >= (enough := _enough(cached, boundaries, step_tokens)):
        return
    scattered = any(source.order.mode is True for source in cached)
    message = (
        f"The cache is limited to {format_bytes(limit)}, but this shuffle keeps coming back to "
        f"{format_bytes(enough)} of remote data, which would be fetched again and again. Pass "
        + ('shuffle="blocks", or ' if scattered else "")
        + f"a cache_limit of at least {enough:_}, or download the data first."
    )
    if limit < sum(map(_ids_in_use, cached)):
        raise UsageError(message)
    log.warning("%s", message)


def uses_disk_cache(source: SourceRows) -> bool:
    """Say whether a source is read through the disk cache. Compressed arrays stay in memory."""
    return source.tokens.info.remote and not source.tokens.info.block_tokens


def has_room_for_next_windows(sources: Iterable[SourceRows], boundaries: bool) -> bool:
    cached, limit = _cached(source for source in sources if source.rows)
    whole = sum(_bytes(source, len(source.tokens)) for source in cached)
    in_use = sum(_ids_in_use(source) + _index_in_use(source, boundaries) for source in cached)
    return not limit or limit >= min(whole, 2 * in_use)


def _cached(sources: Iterable[SourceRows]) -> tuple[list[SourceRows], int | None]:
    """Pick the sources that use the disk cache, and return them with its limit."""
    cached = list(filter(uses_disk_cache, sources))
    limits = [s.tokens.info.cache_limit for s in cached if s.tokens.info.cache_limit]
    return cached, min(limits, default=None)


def _enough(sources: list[SourceRows], boundaries: bool, step_tokens: int) -> int:
    size = files = whole = 0
    for source in sources:
        ids, backing = _bytes(source, len(source.tokens)), source.tokens.backing()
        stretches = source.order.window if source.order.mode == "blocks" else 1
        # A best-fit row reads anywhere in its group, which may reach past either end of a stretch.
        overhang = 2 * stretches * ids // source.packer.groups if source.packer.groups else 0
        in_use = min(ids, _ids_in_use(source) + 2 * overhang)
        size += in_use + _index_in_use(source, boundaries)
        files += min(backing.files, backing.files * in_use // max(ids, 1) + 4 * stretches)
        whole += ids + _index_in_use(source, boundaries)
    # The ranks ask for all rows of a step at once, and may be a step apart.
    steps = 2 * max(_bytes(source, step_tokens) for source in sources)
    return storage.Cache.limit_for(min(size + steps, whole), files)


def _ids_in_use(source: SourceRows) -> int:
    whole, order = _bytes(source, len(source.tokens)), source.order
    if order.mode is True:
        return whole
    if order.mode is False:
        return min(whole, 4 * BLOCK)
    block = _bytes(source, len(source.tokens) * order.block_rows // order.n) + BLOCK
    return min(whole, int(_SLACK * order.window * block))


def _index_in_use(source: SourceRows, boundaries: bool) -> int:
    """Count the bytes of index that stay in use. Only "concat" reads the index for each row."""
    if not (boundaries and source.packing == "concat"):
        return 0
    whole = source.tokens.backing().index_bytes
    stretches = source.order.window if source.order.mode == "blocks" else 1
    share = whole * _ids_in_use(source) // max(_bytes(source, len(source.tokens)), 1)
    return min(whole, share + stretches * _INDEX_BLOCKS * BLOCK)


def _check_decoded(sources: list[SourceRows]) -> None:
    held = sum(
        _bytes(s, s.tokens.info.block_tokens or 0) * s.order.window
        for s in sources
        if s.order.mode == "blocks"
    )
    scattered = sum(_bytes(s, len(s.tokens)) for s in sources if s.order.mode is True)
    if held + scattered > zarr_blocks.BUDGET and (scattered or len(sources) > 1):
        log.warning(
            "This stream keeps coming back to %s of compressed arrays, but only %s stay decoded, "
            "so it will be very slow. Use %s, or copy them with `tokenmill build`.",
            format_bytes(held + scattered),
            format_bytes(zarr_blocks.BUDGET),
            "shuffle=True" if scattered else "fewer arrays",
        )


def _bytes(source: SourceRows, tokens: int) -> int:
    data = source.tokens
    return tokens * (data.stored_width if isinstance(data, MaskInSign) else data.dtype.itemsize)
