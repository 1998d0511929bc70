"""The GPT-U mix of web text, educational text and code, as documents or windows of tokens.

The repos, weights, filters and holdout rule are in the recipe beside this script, `gpt-u.toml`.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import datasets

from tokenmill.errors import UsageError
from tokenmill.hf.base import TextBuilder, TextInput
from tokenmill.hf.config import TextConfig
from tokenmill.hf.load import load_dataset
from tokenmill.recipes import load_recipe, saved_splits

# An edited copy of this folder has its own. `datasets` 3 runs a copy of the script alone.
_BESIDE = os.path.join(os.path.dirname(__file__), "gpt-u.toml")
_RECIPE = load_recipe(_BESIDE if os.path.exists(_BESIDE) else "gpt-u")
_WEIGHTS = _RECIPE.weights or {}

# The recipe's facts, under the names that the script which this loader replaces gave them.
SEED = _RECIPE.seed
STREAMS = tuple(_WEIGHTS)
STREAM_DOMAIN = {source.name: source.domain or source.name for source in _RECIPE.sources}
STREAM_SHARE = {stream: float(weight) for stream, weight in _WEIGHTS.items()}
_MIX = {
    domain: sum(_WEIGHTS[stream] for stream in STREAMS if STREAM_DOMAIN[stream] == domain)
    for domain in STREAM_DOMAIN.values()
}
MIX = {domain: float(share) for domain, share in _MIX.items()}
PYTHON_SHARE = float(_WEIGHTS["code_py"] / _MIX["code"])
SOURCES = {STREAM_DOMAIN[each.name]: (each.repo, *each.files) for each in _RECIPE.sources}
FEATURES = datasets.Features({"text": datasets.Value("string"), "src": datasets.Value("string")})

Location = str | os.PathLike[str]


@dataclass(eq=False)
class GptUConfig(TextConfig):
    file_splits: Any = None
    files: Sequence[str] | None = None

    TAKES_FILES: ClassVar[bool] = False

    def check(self) -> None:
        super().check()
        if self.files is not None and (self.source is None or self.file_splits is not None):
            raise UsageError(
                f"files goes with one stream ({', '.join(STREAMS)}), and without file_splits."
            )


class GptU(TextBuilder):
    DESCRIPTION = "The GPT-U mix: 45% DCLM, 35% FineWeb-Edu and 20% code."
    BUILDER_CONFIG_CLASS = GptUConfig
    BUILDER_CONFIGS: ClassVar = [
        GptUConfig(name="mix", description="Documents of all four streams, interleaved by bytes"),
        *(GptUConfig(name=name, source=name, description="One stream") for name in STREAMS),
        *GptUConfig.contexts(),
    ]
    DEFAULT_CONFIG_NAME = "mix"

    def text_input(self) -> TextInput:
        recipe, config = _RECIPE, self.config
        if config.files is not None:
            recipe = recipe.with_files(config.files)
        return TextInput(recipe, config.data_dir, config.file_splits)


def file_splits(
    cache_path: Location | None = None, *, data_dir: Location | None = None
) -> dict[str, dict[str, list[str]]]:
    """Return `{domain: {"train": [...], "holdout": [...]}}`, cached at `cache_path` if given."""
    return saved_splits(_RECIPE, cache_path, data_dir)


def open_stream(name: str, files: Sequence[str], *, data_dir: Location | None = None) -> Any:
    """Open one stream from these repo-relative files, as a dataset of `text` and `src`."""
    if name not in STREAMS:
        raise UsageError(f"There is no stream {name!r}; there are {', '.join(STREAMS)}.")
    return load_dataset(
        "loaders/gpt_u", name, files=files, data_dir=data_dir, split="train", streaming=True
    )
