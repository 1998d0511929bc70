"""Ask a loader what it offers to a build. Loaders lie above `building`, which takes the answer."""

import os
from typing import Any

from tokenmill import catalogue
from tokenmill.building.inputs import LoaderOffer, is_recipe
from tokenmill.building.spec import BuildSpec
from tokenmill.errors import UsageError
from tokenmill.formats.corpus import Corpus
from tokenmill.hf.lookup import builder_class, is_loader, loader_input, loader_name
from tokenmill.report import flag

_PASSED_ON = ("data_dir", "file_splits", "trust_remote_code")
_ALSO_FLAGS = ("partial", "train_on_all")


def loader_offer(spec: BuildSpec) -> LoaderOffer | None:
    """Return what the input offers if it is a loader, and None for any other input."""
    values = spec.every_input()
    if not (len(values) == len(spec.inputs) == 1):
        if any(map(_must_stand_alone, values)):
            raise UsageError("A loader must be the only input. Build the others apart.")
        return None
    (value,) = values
    if not is_loader(value):
        return None
    for name in sorted(spec.argument.keys() & _PASSED_ON):
        raise UsageError(f"Pass {name} as {flag(name)}, not as an --argument.")
    data = _without_builder(spec, value) or _from_builder(spec, value)
    return LoaderOffer(loader_name(value), data)


def _must_stand_alone(value: Any) -> bool:
    """Tell whether an input may have no others beside it. A `.toml` among files is text."""
    is_path = isinstance(value, str | os.PathLike)
    if is_path and (is_recipe(value) or catalogue.is_token_corpus(value)):
        return False
    return is_loader(value)


def _from_builder(spec: BuildSpec, value: Any) -> Any:
    kind, _ = builder_class(value, spec.trust_remote_code)
    takes: list[str] = getattr(kind.BUILDER_CONFIG_CLASS, "arguments", list)()
    config, subset, arguments = spec.config, spec.subset, dict(spec.argument)
    if "subset" not in takes:  # its configs are its subsets
        config, subset = spec.subset_or_config(), None
    elif subset is None and config is not None and config not in kind.builder_configs:
        config, subset = None, config
    if subset is not None and arguments.setdefault("subset", subset) != subset:
        raise UsageError(f"The subsets {subset!r} and {arguments['subset']!r} are both given.")
    arguments |= {name: True for name in _ALSO_FLAGS if getattr(spec, name) and name in takes}
    flags = {name: getattr(spec, name) for name in _PASSED_ON}
    return loader_input(value, config, **flags, **arguments)


def _without_builder(spec: BuildSpec, value: Any) -> Corpus | None:
    """Open a bundled token corpus without `datasets`, which takes seconds to import."""
    name = catalogue.bundled_name(value)
    if not name or not catalogue.is_token_corpus(value) or catalogue.edited_copy(name):
        return None
    offer = getattr(catalogue.corpus_module(name), "build_input", None)
    plain = not (spec.argument or spec.partial) and spec.file_splits is None
    return offer(spec.subset_or_config(), spec.data_dir) if offer and plain else None
