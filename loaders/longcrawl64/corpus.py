"""Find and open LongCrawl64's two arrays. Nothing here imports `datasets`."""

from collections.abc import Callable
from dataclasses import replace

from tokenmill import storage
from tokenmill.counts import CONTEXTS
from tokenmill.errors import DataError, NotFoundError, StorageError, UsageError
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.options import OpenOptions
from tokenmill.formats.protocol import Tokens
from tokenmill.formats.zarr import METADATA_FILES
from tokenmill.formats.zarr.known import LONGCRAWL64
from tokenmill.report import log
from tokenmill.splits import TRAIN, VALIDATION
from tokenmill.tokens.open import DEFAULT_SOURCE, open_location
from tokenmill.tokens.windows import Windows

LOCAL = "data"
MIRROR = "hf://datasets/clankur/longcrawl64"
ARRAYS = {TRAIN: "train.zarr", VALIDATION: "heldout.zarr"}
ROW_LENGTH = LONGCRAWL64.row_length
EOS_ID, VOCAB_SIZE = LONGCRAWL64.stated["eos_id"], LONGCRAWL64.stated["vocab_size"]

_PADDED = 51_200  # the most that trainers round GPT-2's vocabulary up to


def open_data(
    options: OpenOptions, location: str | None = None, subset: str | None = None
) -> Corpus:
    """Open the arrays at `location`, or else in `./data`, or else those of the partial mirror."""
    if subset is not None:
        raise UsageError("LongCrawl64 has no subsets. Leave subset out.")
    if location := location or local_copy():
        return _open_arrays(storage.pin(location), options)
    return open_mirror(options)


def build_input(config: str | None, location: str | None) -> Corpus | None:
    """Open the rows for a plain build, without the seconds that importing `datasets` takes.

    Returns None where the builder has to do it.
    """
    context = ROW_LENGTH if config in (None, "default") else CONTEXTS.get(str(config))
    if not (context and location) or context > ROW_LENGTH:
        return None
    return open_data(OpenOptions(), location).map(lambda tokens: Windows(tokens, context))


def local_copy() -> str | None:
    return storage.pin(LOCAL) if _find_arrays(storage.pin(LOCAL)) else None


def open_mirror(options: OpenOptions, pin: Callable[[str], str] = storage.pin) -> Corpus:
    log.warning("No LongCrawl64 arrays in ./%s: reading the partial mirror %s.", LOCAL, MIRROR)
    try:
        return _open_arrays(storage.pin(pin(MIRROR)), replace(options, partial=True))
    except storage.OfflineError:
        raise  # the caller may have a prepared copy
    except StorageError as error:
        raise StorageError(
            f"LongCrawl64 is not in ./{LOCAL}, and its mirror could not be read: {error}\n"
            "Pass data_dir: a folder or URL that holds train.zarr and heldout.zarr."
        ) from error


def _open_arrays(folder: str, options: OpenOptions) -> Corpus:
    arrays = _find_arrays(folder)
    if not arrays:
        raise NotFoundError(
            f"{folder} holds neither train.zarr nor heldout.zarr. "
            "Pass as data_dir the folder or URL that does."
        )
    splits: dict[str, dict[str, Tokens]] = {}
    for split, array in arrays.items():
        tokens = _open_array(array, options)
        try:
            len(tokens)  # a partial copy is listed here
        except DataError as error:
            if not splits and split == list(arrays)[-1]:
                raise
            log.warning("The %s split is left out: %s", split, error)
        else:
            splits[split] = {DEFAULT_SOURCE: tokens}
    return Corpus(folder, "zarr", "the loader's own layout", splits)


def _open_array(array: str, options: OpenOptions) -> Tokens:
    """Open an array as GPT-2's ids, unless it states others, as those that we export do."""
    tokens = open_location(array, options).sources()[DEFAULT_SOURCE]
    size = tokens.vocab_size or VOCAB_SIZE
    if tokens.eos_id is not None:
        return tokens
    if VOCAB_SIZE <= size <= _PADDED:
        stated = replace(options, eos_id=EOS_ID, vocab_size=size)
        return open_location(array, stated).sources()[DEFAULT_SOURCE]
    log.warning(
        "%s states %d ids, so they are not GPT-2's, but no EOS. loaders/token_bin takes an eos_id.",
        *(storage.public(array), size),
    )
    return tokens


def _find_arrays(folder: str) -> dict[str, str]:
    return {
        split: storage.join(folder, name)
        for split, name in ARRAYS.items()
        if any(storage.stat(storage.join(folder, name, metadata)) for metadata in METADATA_FILES)
    }
