"""Turn a recipe into lists of files. Repos are pinned and listed; no data is read.

Sources that differ only in their filters, weight or licence form one group, which is read once.
"""

import dataclasses
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from tokenmill import storage
from tokenmill.documents import Filter, ReadOptions
from tokenmill.documents.kept import Keep
from tokenmill.documents.kinds import Kind, named_kind
from tokenmill.documents.preview import first_rows
from tokenmill.errors import UsageError
from tokenmill.recipes.dividing import Listing, divide, without
from tokenmill.recipes.file_splits import FileSplits, Splits, follow_saved, read_splits, shuffled
from tokenmill.recipes.input_files import ListRequest, list_input, named_apart, relative_to
from tokenmill.recipes.recipe import LAST, Location, Recipe, Source
from tokenmill.report import flag, log, printable
from tokenmill.splits import TRAIN, TRAIN_ON_ALL, VALIDATION, Naming, is_held_out
from tokenmill.storage import File, HubAddress, shown

_FEW_NAMES = 16
_USERS = {  # of each reading option
    "separator": ("plain text", {Kind.TEXT, Kind.OTHER}),
    "quoting": ("CSV and TSV", {Kind.CSV}),
    "text_field": ("files with fields, such as JSON", {*Kind} - {Kind.TEXT}),
    "encoding": ("text, JSON and CSV", {kind for kind in Kind if kind.value.takes != "file"}),
}


@dataclass(frozen=True)
class Group:
    """The sources that share one read of some files."""

    name: str
    selections: dict[str, tuple[Filter, ...]]  # by source
    weights: dict[str, Fraction] | None  # as written; they compare across groups
    options: ReadOptions
    train: tuple[File, ...]
    holdout: tuple[File, ...] | None  # None: validation is by content hash
    fixed_order: bool
    repo: str | None
    revision: str | None
    license: str | None
    passed_over: tuple[str, ...]  # the names of files that are neither `train` nor `holdout`
    revisions: dict[str, str] = field(default_factory=dict)  # every pin, as `resolve` takes them
    other_splits: dict[str, tuple[File, ...]] = field(default_factory=dict)  # such as test
    notes: tuple[str, ...] = ()  # which files went to which split, for a summary
    keep: Keep = ()
    unused_held_out: tuple[File, ...] = ()  # held-out files, such as test, that are not `holdout`
    naming: Naming = Naming.SPLITS
    only_held_out: bool = False  # `train` is named as held-out data, but is all that was given


def resolve(
    recipe: Recipe,
    *,
    data_dir: Location | None = None,
    file_splits: FileSplits | None = None,
    exclude: Sequence[Location] = (),
    revisions: Mapping[str, str] | None = None,
    naming: Naming = Naming.SPLITS,
    partial: bool = False,
    flags: ReadOptions | None = None,
) -> list[Group]:
    """List the groups of the sources whose weight is not 0, in the recipe's order.

    Nothing in the folders of `exclude` is an input. `revisions` are the pins of an earlier run.
    With `partial`, files may be missing from a numbered run. `flags` are the reading options that
    the user gave for every source, and one that no file has a use for is refused.
    """
    weights = recipe.weights
    saved = {} if file_splits is None else read_splits(file_splits)
    sharing: dict[Source, list[Source]] = {}
    for source in recipe.sources:
        if weights is None or weights[source.name]:
            read = dataclasses.replace(source, name="", weight=None, filters=(), license=None)
            sharing.setdefault(read, []).append(source)
    domains = [_domain(sources[0]) for sources in sharing.values()]
    lister = _Lister(recipe, data_dir, exclude, revisions or {}, naming, partial)
    groups = []
    for sources, domain in zip(sharing.values(), domains, strict=True):
        name = domain if domains.count(domain) == 1 else f"{domain}+{sources[0].name}"
        try:
            groups.append(_group(name, sources, lister, None if file_splits is None else saved))
        except UsageError as error:
            prefix = "" if sources[0].name == "default" else f"Source {sources[0].name!r}: "
            raise type(error)(printable(f"{prefix}{error}")) from None
    if lister.unused_configs:
        raise UsageError(
            f"The config {lister.unused_configs.pop()!r} is given, but no input has a card that "
            "lists configs, or a folder of that name. Correct or leave out --subset or --config (a "
            "loader's subset=). If this is a copy of a Hub repo, download its README.md too."
        )
    _check_options_apply(groups, flags or ReadOptions())
    return _keep_holdouts_apart(groups)


def _check_options_apply(groups: Sequence[Group], flags: ReadOptions) -> None:
    """Refuse a reading flag that no source has a use for, and point out such a key of a recipe."""
    for option, (applies_to, users) in _USERS.items():
        given = [group for group in groups if getattr(group.options, option) is not None]
        names = (file.name for group in given for file in (*group.train, *(group.holdout or ())))
        if not given or any(named_kind(name) in users for name in names):
            continue
        # A file that is named as plain text has fields after all if it holds JSON.
        firsts = (first_rows(file, group.options) for group in given for file in group.train[:1])
        if option != "text_field" or not any(firsts):
            fact = f"has no effect here: it applies to {applies_to}."
            if getattr(flags, option) is not None:
                raise UsageError(f"{flag(option)} {fact} Leave it out.")
            log.warning("%s %s", option, fact)


def _domain(source: Source) -> str:
    return source.domain or source.name


def _whole(source: Source) -> Source:
    return dataclasses.replace(source, train_on_all=True)


def _by_glob(source: Source) -> Source:
    return dataclasses.replace(_whole(source), config=None)


class _Lister:
    """Lists the inputs of one job, which reads each repo at one commit."""

    def __init__(
        self,
        recipe: Recipe,
        data_dir: Location | None,
        exclude: Sequence[Location],
        commits: Mapping[str, str],
        naming: Naming,
        partial: bool,
    ) -> None:
        self._naming, self._partial = naming, partial
        self.seed, self._folder = recipe.seed, recipe.folder
        self._commits = dict(commits)  # by `repo`, or by `repo@revision` where one was named
        self._data_dir = None if data_dir is None else storage.pin(data_dir)
        folders = [storage.pin(folder) for folder in exclude]
        folders += [os.path.realpath(path) for path in folders if not storage.is_remote(path)]
        self._exclude = [storage.join(folder, "_")[:-1] for folder in folders]
        self._configs: dict[str, bool] = {}

    @property
    def unused_configs(self) -> set[str]:
        return {config for config, used in self._configs.items() if not used}

    def naming(self, source: Source) -> Naming:
        return Naming.NOTHING if source.train_on_all else self._naming

    def list(self, source: Source, inputs: Sequence[str], pinned: dict[str, str]) -> Listing:
        """List some inputs of a source, and divide their files among splits."""
        naming, partial = self.naming(source), self._partial or bool(source.named)
        root = self._root(source, pinned)
        whole = Listing()
        for given in inputs or [""]:
            location, is_repo = given, not given
            if address := HubAddress.parse(given):
                location, is_repo = self._pin(address, pinned), not address.path
            elif root and not storage.is_remote(given) and not given.startswith("~"):
                location = storage.join(root, given)
            if not storage.is_remote(location):
                location = storage.pin(location)
            part = list_input(
                ListRequest(
                    location, is_repo, source.config, source.options, self._exclude, naming, partial
                )
            )
            for split, files in part.splits.items():
                whole.splits.setdefault(split, []).extend(
                    relative_to(root, files) if root else files
                )
            whole.undivided += part.undivided
            whole.notes += part.notes
            whole.passed_over += part.passed_over
            whole.license = part.license if len(inputs) <= 1 else None
            if source.config is not None:
                used = self._configs.get(source.config, False)
                self._configs[source.config] = used or part.has_config
        where = "the list of inputs" if len(inputs) > 1 else shown(location)
        whole = divide(where, whole, source.options, naming)
        if len(inputs) > 1:
            whole.splits = {split: named_apart(files) for split, files in whole.splits.items()}
        return whole

    def look_up(self, source: Source, names: Sequence[str], pinned: dict[str, str]) -> Listing:
        """Find files by name. Many names cost one listing; a few cost a request each."""
        root = self._root(source, pinned) or os.getcwd()
        many = storage.is_remote(root) and len(names) > _FEW_NAMES
        listed = self.list(_whole(source), source.files, pinned).train if many else ()
        known, found = {file.name: file for file in listed}, Listing({TRAIN: []})
        for name in names:
            if not (file := known.get(name) or storage.stat(storage.join(root, name))):
                raise UsageError(f"{shown(root)} has no file {name!r}.")
            found.train.append(dataclasses.replace(file, name=name))
        return found

    def _pin(self, address: HubAddress, pinned: dict[str, str]) -> str:
        """Return the URL at the commit that this job reads, and note the commit in `pinned`."""
        key = address.root.url.removeprefix("hf://").removeprefix("datasets/")
        if key not in self._commits:
            self._commits[key] = storage.pin(address.root.url).rpartition("@")[2]
        pinned[key] = self._commits[key]
        return address.at(pinned[key]).url

    def _root(self, source: Source, pinned: dict[str, str]) -> str | None:
        if source.repo is None:
            return self._data_dir or self._folder
        if self._data_dir is None:
            return self._pin(HubAddress(source.repo, source.revision), pinned)
        root = storage.join(self._data_dir, _domain(source))
        if not storage.is_remote(root) and not os.path.isdir(root):
            raise UsageError(f"{root} is not a folder. It should hold a copy of {source.repo}.")
        return root


def _group(name: str, sources: list[Source], lister: _Lister, saved: Splits | None) -> Group:
    source = sources[0]
    pinned: dict[str, str] = {}
    split = (saved or {}).get(_domain(source))
    if source.named:
        listing = lister.look_up(source, source.named, pinned)
        train, holdout, spare = listing.train, listing.validation, []
    else:
        listing = lister.list(source, source.files, pinned)
        train, holdout = _divide(source, listing, lister, pinned)
        spare = holdout  # which stays held out, even if a saved split has another holdout
        if split:
            train, holdout = follow_saved(_domain(source), split, train, holdout)
        elif saved is not None:
            log.warning("No split of %r is saved, so the recipe's rule decides.", _domain(source))

    key, commit = next(iter(pinned.items())) if len(pinned) == 1 else (None, None)
    licenses = dict.fromkeys(each.license for each in sources if each.license)
    others = {
        split: tuple(left)
        for split, files in listing.splits.items()
        if split != TRAIN and (left := without(files, (*train, *holdout)))
    }
    left_out = [file.name for files in others.values() for file in files]
    unused = [file for split, files in others.items() if is_held_out(split) for file in files]
    if source.other_holdout:
        unused += lister.list(_by_glob(source), source.other_holdout, pinned).train
    unused = _distinct([*unused, *without(spare, holdout)])
    others.pop(VALIDATION, None)  # the recipe's own holdout has taken its place
    return Group(
        name=name,
        selections={each.name: each.filters for each in sources},
        weights={each.name: each.weight for each in sources if each.weight} or None,
        options=source.options,
        train=tuple(train),
        holdout=tuple(holdout) if holdout or source.named else None,
        fixed_order=bool(source.order or source.named or split),
        repo=source.repo or (key and key.partition("@")[0]),
        revision=commit,
        license="; ".join(licenses) or listing.license,
        passed_over=(*left_out, *listing.passed_over),
        revisions=pinned,
        other_splits=others,
        keep=source.keep,
        unused_held_out=tuple(unused),
        naming=lister.naming(source),
        only_held_out=listing.only_held_out,
        notes=tuple(map(printable, listing.notes)),
    )


def _divide(
    source: Source, listing: Listing, lister: _Lister, pinned: dict[str, str]
) -> tuple[list[File], list[File]]:
    """Return the training files in order, and the holdout, by the source's own rule."""
    train, holdout = _distinct(listing.train), _distinct(listing.validation)
    if source.holdout or source.order:
        train.sort(key=lambda file: (file.name, file.url))
    if source.holdout == (LAST,):
        holdout = train[-1:]
    elif source.holdout:
        by_glob = dataclasses.replace(_whole(source), config=None)
        holdout = _distinct(lister.list(by_glob, source.holdout, pinned).train)
    train = without(train, holdout)
    return shuffled(train, lister.seed) if source.order == "shuffled" else train, holdout


def saved_splits(
    recipe: Recipe, cache_path: Location | None = None, data_dir: Location | None = None
) -> dict[str, dict[str, list[str]]]:
    """Name each domain's files. A cache is checked, followed, and filled in where empty."""
    saved = read_splits(cache_path) if cache_path and storage.stat(cache_path) else {}
    splits = {
        group.name: {
            "train": [file.name for file in group.train],
            "holdout": [file.name for file in group.holdout or ()],
        }
        for group in resolve(recipe, data_dir=data_dir, file_splits=saved or None)
    }
    if cache_path and splits != {name: saved.get(name) for name in splits}:
        storage.write_bytes(cache_path, json.dumps({**saved, **splits}, indent=1).encode())
    return splits


def _distinct(files: Iterable[File]) -> list[File]:
    """Drop repeats, so that a file that two globs match is read once."""
    first: dict[str, File] = {}
    for file in files:
        first.setdefault(file.url, file)
    return list(first.values())


def _keep_holdouts_apart(groups: list[Group]) -> list[Group]:
    """Take the files that one source holds out from the training files of every other."""
    for group in groups:
        if group.only_held_out and not all(other.only_held_out for other in groups):
            raise UsageError(
                printable(
                    f"The source {group.name!r} would be trained on, but its files are named as "
                    f"held-out data, such as {group.train[0].name}. Give them to the source that "
                    f"they belong to, or leave them out. {TRAIN_ON_ALL}"
                )
            )
    held_out = [f for group in groups for f in (*(group.holdout or ()), *group.unused_held_out)]
    groups = [dataclasses.replace(g, train=tuple(without(g.train, held_out))) for g in groups]
    for group in groups:
        if not group.train:
            raise UsageError(
                f"Every file of {group.name!r} is held out for validation, so none is left to "
                "train on. Add files, or remove the holdout rule."
            )
    return groups
