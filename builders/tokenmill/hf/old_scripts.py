"""Two habits of old loading scripts that `datasets` has since stopped accepting.

They describe themselves with `datasets.tasks`, and where a feature is a `Sequence` of a dict, which
is stored as a dict of lists, they yield a list of dicts.
"""

import contextlib
import functools
import sys
import threading
import types
from collections.abc import Iterator
from typing import Any

import datasets

_LOCK = threading.RLock()


class _Tasks(types.ModuleType):
    """Task templates only described a dataset to the Hub, so every one of them is nothing."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _no_template


def _no_template(*arguments: Any, **keywords: Any) -> None:
    return None


@contextlib.contextmanager
def task_templates() -> Iterator[None]:
    """While a script is imported, or its builder is made."""
    with _LOCK, contextlib.ExitStack() as undo:
        if not hasattr(datasets, "tasks"):
            stock = datasets.DatasetInfo.__init__

            @functools.wraps(stock)
            def init(*arguments: Any, task_templates: Any = None, **keywords: Any) -> None:
                stock(*arguments, **keywords)

            datasets.tasks = sys.modules["datasets.tasks"] = _Tasks("datasets.tasks")
            datasets.DatasetInfo.__init__ = init
            undo.callback(setattr, datasets.DatasetInfo, "__init__", stock)
            undo.callback(delattr, datasets, "tasks")
            undo.callback(sys.modules.pop, "datasets.tasks")
        yield


def accept_lists_of_dicts(builder: Any) -> None:
    features = builder.info.features or {}
    if hasattr(builder, "_generate_examples") and any(map(_holds_dict, features.values())):
        builder._generate_examples = functools.partial(_examples, builder)


def _holds_dict(feature: Any) -> bool:
    return isinstance(feature, dict) or (
        isinstance(feature, datasets.Sequence) and _holds_dict(feature.feature)
    )


def _examples(builder: Any, **gen_kwargs: Any) -> Iterator[tuple[Any, Any]]:
    for key, example in type(builder)._generate_examples(builder, **gen_kwargs):
        yield key, _shaped(builder.info.features, example)


def _shaped(feature: Any, value: Any) -> Any:
    """`value`, with lists of dicts and dicts of lists turned into whichever `feature` holds."""
    if not _holds_dict(feature):
        return value
    if type(feature) is datasets.Sequence and isinstance(feature.feature, dict):  # `datasets` 3
        feature = {name: datasets.Sequence(inner) for name, inner in feature.feature.items()}
    if isinstance(feature, dict):
        if isinstance(value, list | tuple):
            value = {name: [item.get(name) for item in value] for name in feature}
        if isinstance(value, dict):
            return {name: _shaped(feature.get(name), inner) for name, inner in value.items()}
        return value
    if isinstance(value, dict):
        value = [dict(zip(value, row, strict=True)) for row in zip(*value.values(), strict=True)]
    return value and [_shaped(feature.feature, item) for item in value]
