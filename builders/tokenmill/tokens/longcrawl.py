"""Find and open LongCrawl64's two arrays. It needs no `datasets`, so a build can start without."""

from tokenmill import storage
from tokenmill.errors import DataError, NotFoundError
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.protocol import Tokens
from tokenmill.formats.zarr_array import GPT2
from tokenmill.formats.zarr_layout import METADATA_FILES
from tokenmill.report import log
from tokenmill.tokens.open import open_corpus

ARRAYS = {"train": "train.zarr", "validation": "heldout.zarr"}
ROW_LENGTH = 65_536

_PADDED = 51_200  # the most that trainers round GPT-2's vocabulary up to


def open_arrays(folder: str, partial: bool = False) -> Corpus:
    arrays = find_arrays(folder)
    if not arrays:
        raise NotFoundError(
            f"{folder} holds neither train.zarr nor heldout.zarr. "
            "Pass as data_dir the folder or URL that does."
        )
    splits: dict[str, dict[str, Tokens]] = {}
    for split, array in arrays.items():
        sources = _sources(array, partial)
        try:
            len(sources["default"])  # a partial copy is listed here
        except DataError as error:
            if not splits and split == list(arrays)[-1]:
                raise
            log.warning("The %s split is left out: %s", split, error)
        else:
            splits[split] = sources
    return Corpus(folder, "zarr", "the loader's own layout", splits)


def _sources(array: str, partial: bool) -> dict[str, Tokens]:
    """The ids are GPT-2's, unless the array says otherwise, as `tokenmill export`'s do."""
    sources = open_corpus(array, partial=partial).sources()
    info = sources["default"].info
    size = info.vocab_size or GPT2["vocab_size"]
    if info.eos_id is not None:
        return sources
    if GPT2["vocab_size"] <= size <= _PADDED:
        return open_corpus(array, partial=partial, eos_id=GPT2["eos_id"], vocab_size=size).sources()
    log.warning(
        "%s states %d ids, so they are not GPT-2's, but no EOS. loaders/token_bin takes an eos_id.",
        *(storage.public(array), size),
    )
    return sources


def find_arrays(folder: str) -> dict[str, str]:
    return {
        split: storage.join(folder, name)
        for split, name in ARRAYS.items()
        if any(storage.stat(storage.join(folder, name, metadata)) for metadata in METADATA_FILES)
    }
