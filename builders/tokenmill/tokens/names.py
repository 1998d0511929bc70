"""What the names of files say: which hold tokens, which describe others, and their order."""

import re

from tokenmill.formats import origin
from tokenmill.formats.table import SIDECARS, SUFFIXES
from tokenmill.splits import TOKEN_FILE_WORDS

_NUMBER = re.compile("([0-9]+)")
_AFTER_PREFIX = re.compile(
    rf"[-_.]?({'|'.join(TOKEN_FILE_WORDS)}|text_document)?[-_.0-9]*(of-[0-9]+)?"
)
# A file that names the tokenizer may follow any name that `merge` was told to write.
_SIDECAR_SUFFIXES = (*(sidecar.ending for sidecar in SIDECARS), origin.SUFFIX)
_INDEXES = tuple(sidecar.ending for sidecar in SIDECARS if sidecar.is_index)
# Trainers save their sample order as integer arrays beside the tokens: megatron-core, then
# Megatron-LM, Megatron-DeepSpeed and GPT-NeoX, then NeMo, then OLMo.
_INDEX_CACHE = re.compile(
    r"(?:.*/)?(?:"
    r"[^/]*-(?:document|sample|shuffle|dataset|dataset_sample)_index"
    r"|[^/]*_indexmap_[^/]*|[^/]*_(?:doc|sample|shuffle)_idx|[0-9a-f]{32}_(?:sample_)?index"
    r"|index-cache/[^/]*|cache/\w+_indices/[^/]*"
    r"|[^/]*\.idx|global_indices[^/]*"
    r")\.npy"
)


def is_hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX/")) or "/." in name or "/__MACOSX/" in name


def holds_tokens(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not is_index_cache(name)


def is_index_cache(name: str) -> bool:
    return name.endswith(".npy") and _INDEX_CACHE.fullmatch(name) is not None


def continues(prefix: str, name: str) -> bool:
    """Tell whether `name` adds only a split or a number to `prefix`, as `web_0.bin` to `web`."""
    rest = _AFTER_PREFIX.fullmatch(name[len(prefix) :].rpartition(".")[0])
    inside_a_number = prefix[-1].isdigit() and name[len(prefix) :][:1].isdigit()
    return holds_tokens(name) and rest is not None and not inside_a_number


def is_sidecar(name: str) -> bool:
    return name.lower().endswith(_SIDECAR_SUFFIXES) or is_index_cache(name)


def is_index(name: str) -> bool:
    return name.endswith(_INDEXES)


def described_by(name: str) -> str | None:
    """Return the name of the token file that the sidecar `name` stands for, if it does."""
    for sidecar, suffix in SIDECARS.items():
        if sidecar.names_its_data and name.endswith(sidecar.ending):
            return name.removesuffix(sidecar.ending) + suffix
    return None


def numeric_order(name: str) -> tuple[list[str | int], str]:
    """Make a sort key that puts `shard_2` before `shard_10`."""
    parts: list[str | int] = list(_NUMBER.split(name))
    parts[1::2] = map(int, parts[1::2])
    return parts, name
