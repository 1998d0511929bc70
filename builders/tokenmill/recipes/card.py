"""The configs and the licence in the YAML at the top of a dataset card."""

import difflib
import posixpath
import re
from dataclasses import dataclass, field
from typing import Any

from tokenmill import storage
from tokenmill.errors import DataError, NotFoundError, UsageError
from tokenmill.report import printable
from tokenmill.splits import TRAIN

FOR_LOADERS = "In load_dataset, pass subset=NAME."

_MOST_BYTES = 8 << 20
_MOST_PATTERNS = 10_000  # YAML's aliases let a short card repeat a list without end
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\r?\n(.*?)\n---", re.DOTALL)
_HAS_CONFIGS = re.compile(r"^configs\s*:", re.MULTILINE)
_LISTED_NAMES = 30
# A web page's front matter has none of these.
_CARD_KEYS = {
    *("configs", "dataset_info", "license", "language", "pretty_name", "size_categories"),
    *("task_categories", "source_datasets", "viewer", "extra_gated_prompt"),
}


@dataclass(frozen=True)
class CardConfig:
    name: str
    data_dir: str
    patterns: dict[str, list[str]] | None  # by split; None leaves it to the names in `data_dir`


@dataclass(frozen=True)
class Card:
    configs: dict[str, dict[str, Any]] = field(default_factory=dict)
    license: str | None = None

    @property
    def names(self) -> str:
        more = len(self.configs) - _LISTED_NAMES
        listed = ", ".join(list(self.configs)[:_LISTED_NAMES])
        return printable(listed + (f" and {more:,} more" if more > 0 else ""))

    def config(self, name: str | None, where: str) -> CardConfig:
        """Return the config `name`, or the default one."""
        if name is None:
            marked = [key for key, config in self.configs.items() if config.get("default") is True]
            name = next(iter(marked or self.configs)) if marked or len(self.configs) == 1 else None
            if name is None and "default" not in self.configs:
                raise UsageError(
                    f"{where} has several configs. Pass --subset: {self.names}. {FOR_LOADERS}"
                )
        name = "default" if name is None else name
        if (config := self.configs.get(name)) is None:
            near = difflib.get_close_matches(str(name), self.configs, 1)
            hint = printable(f" Did you mean {near[0]!r}?") if near else ""
            raise UsageError(f"{where} has no config {name!r}. It has {self.names}.{hint}")
        try:
            folder = posixpath.join(config.get("data_dir") or "")
            listed = config.get("data_files")
            return CardConfig(name, folder, _patterns(listed, folder) if listed else None)
        except (TypeError, KeyError):
            raise DataError(
                f"The card of {where} has malformed data_files. Name the files by a glob instead."
            ) from None


def _patterns(listed: Any, folder: str) -> dict[str, list[str]]:
    if isinstance(listed, dict):
        listed = [{"split": split, "path": path} for split, path in listed.items()]
    splits: dict[str, list[str]] = {}
    for entry in listed if isinstance(listed, list) else [listed]:
        split, paths = (TRAIN, entry) if isinstance(entry, str) else (entry["split"], entry["path"])
        for path in _as_list(paths):
            splits.setdefault(split, []).append(posixpath.join(folder, path))
        if not isinstance(split, str) or sum(map(len, splits.values())) > _MOST_PATTERNS:
            raise TypeError
    return splits


def read_card(root: str) -> Card | None:
    """Parse the card in `root`. Return None if its README.md is missing, or is no card."""
    try:
        data = storage.read_bytes(storage.join(root, "README.md"), 0, _MOST_BYTES)
    except NotFoundError:
        return None
    match = _FRONT_MATTER.match(data.decode("utf-8-sig", "replace"))
    if not match:
        return None
    import yaml

    try:
        front = yaml.load(match[1], yaml.SafeLoader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        if not _HAS_CONFIGS.search(match[1]):
            return None
        cause = " ".join(str(error).split())[:200]
        raise DataError(
            printable(f"The README.md of {storage.public(root)} is not valid YAML ({cause}).")
            + " Name the files by a glob instead."
        ) from None
    if not isinstance(front, dict) or _CARD_KEYS.isdisjoint(front):
        return None
    configs, licenses = (_as_list(front.get(key)) for key in ("configs", "license"))
    return Card(
        {
            str(config["config_name"]): config
            for config in configs
            if isinstance(config, dict) and isinstance(config.get("config_name"), str | int | float)
        },
        ", ".join(name for name in licenses[:10] if isinstance(name, str))[:200] or None,
    )


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
