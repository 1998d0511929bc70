"""`Build`: a `BuildSpec` whose inputs have been listed, and whose tokenizer is loaded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tokenmill import storage
from tokenmill.building.copies import HeldOut
from tokenmill.building.delimiters import refuse_undelimited
from tokenmill.building.feed import Caps, Feed, Shares, plan_feeds
from tokenmill.building.provenance import Provenance
from tokenmill.building.spec import VAL_RATIO, BuildSpec
from tokenmill.building.task import Task
from tokenmill.errors import TokenmillError, UsageError
from tokenmill.formats.protocol import TokenInfo
from tokenmill.report import flag, log
from tokenmill.splits import TRAIN, VALIDATION
from tokenmill.storage.hub_address import REPO_ID
from tokenmill.tokenizer import TokenizerSpec, choose_dtype, load_tokenizer, tokenizer_files
from tokenmill.tokenizer.fast import import_soon
from tokenmill.tokenizer.spec import allowing, wants_bos

if TYPE_CHECKING:
    from tokenmill.tokenizer.chat import ChatTemplate

NO_TEMPLATE = "none"  # as --chat-template: a prompt and its completion are joined as they are
_UNKNOWN = TokenInfo(np.dtype("<u4"))


@dataclass(frozen=True)
class Build:
    spec: BuildSpec
    feeds: Sequence[Feed]
    verbatim: bool  # the input is ids, which are copied as they are
    info: TokenInfo  # describes the shards that will be written
    tokenizer: TokenizerSpec | None
    weights: dict[str, str] | None  # exact fractions, such as "9/20"
    bos_id: int | None = None  # only if every document starts with it
    tokenizer_files: Mapping[str, bytes] = field(default_factory=dict)
    chat_template: "ChatTemplate | None" = None
    reads: Sequence[str] = ()  # locations that it reads besides the feeds' files
    passed_over: Sequence[str] = ()  # files among the inputs that are not data
    notes: Sequence[str] = ()  # which of the input went to which split
    command: Sequence[str] = ()  # the command line that makes the same dataset
    provenance: Provenance = field(default_factory=Provenance)  # of tokens that it copies
    folder: str = ""  # where its shards go: the output, or a place beside it until they are whole
    key: str = ""  # a work record counts only if it bears this
    stamp: str | None = None  # changes when a file of stored tokens among the inputs is written
    held_out: HeldOut = field(default_factory=HeldOut)

    @property
    def chat_settings(self) -> dict[str, Any]:
        """What a rerun must not change about how conversations are rendered."""
        settings: dict[str, Any] = {}
        if template := self.chat_template:
            settings["chat_template"] = template.identity
            if template.for_tools:
                settings["tool_template"] = template.for_tools.identity
        elif self.spec.chat_template:
            settings["chat_template"] = NO_TEMPLATE
        # It changes no ids, only which conversations are errors, and so which ones are skipped.
        skips = any(feed.settings.get("on_error") == "skip" for feed in self.feeds)
        if skips and self.spec.allow_dropped:
            settings["allow_dropped"] = self.spec.allow_dropped
        return settings

    @property
    def adds_delimiters(self) -> bool:
        return _adds_delimiters(self.spec, self.feeds)

    def path(self, name: str) -> str:
        return storage.join(self.folder, name)

    def task(self, index: int, number: int, caps: Caps | None = None) -> Task:
        """Make the task for unit `number` of feed `index`, under `caps` or else the feed's."""
        feed = self.feeds[index]
        return Task(
            index,
            number,
            feed.units[number],
            feed.split,
            dict(caps or feed.caps),
            feed.val_ratio,
            feed.in_memory,
        )

    def for_workers(self) -> "Build":
        """Drop the inputs, which may be large or unfit to pickle. Each task brings its unit."""
        spec = BuildSpec(**self.spec.sharding())
        return replace(
            self, spec=spec, feeds=(), tokenizer_files={}, passed_over=(), provenance=Provenance()
        )


def make_build(
    spec: BuildSpec,
    feeds: Sequence[Feed],
    weights: Shares | None,
    own_tokenizer: Any = None,
    known: TokenInfo = _UNKNOWN,
) -> Build:
    """Plan the feeds and load the tokenizer.

    `own_tokenizer` is one that the input names, and `known` is what the input says of its ids.
    """
    verbatim = not any(feed.is_text for feed in feeds)
    feeds = plan_feeds(feeds, weights, spec)
    _refuse_unused(spec, feeds)
    _refuse_unused_val_ratio(spec, feeds)
    if not verbatim:
        import_soon()
    tokenizer = _load_tokenizer(spec, own_tokenizer, verbatim)
    if tokenizer:
        info = _info_with_tokenizer(spec, tokenizer, known)
    elif not verbatim:
        raise UsageError(
            "Text needs --tokenizer: a Hub name such as openai-community/gpt2, or a path."
        )
    elif spec.eos is not None:
        raise UsageError("--eos names a token of the tokenizer, so it needs --tokenizer.")
    else:
        eos_id = None if spec.no_eos else known.eos_id
        info = replace(known, dtype=_dtype_for_ids(known, spec.dtype), eos_id=eos_id)
    if verbatim:
        _check_delimiters(spec, feeds, known, info, tokenizer)
    bos = tokenizer and _adds_delimiters(spec, feeds) and wants_bos(tokenizer, spec.bos)
    spec = replace(spec, bos=bool(bos))
    build = Build(
        spec,
        feeds,
        verbatim,
        info,
        tokenizer,
        {name: str(weight) for name, weight in sorted((weights or {}).items())} or None,
        tokenizer.start_id if tokenizer and spec.bos else None,
        tokenizer_files(tokenizer, bos=bool(spec.bos)) if tokenizer else {},
    )
    if any(feed.is_chat for feed in feeds):
        return _with_chat(build, own_tokenizer if spec.tokenizer is None else spec.tokenizer)
    return build


def _adds_delimiters(spec: BuildSpec, feeds: Sequence[Feed]) -> bool:
    """Tell whether the build adds any BOS and EOS. Ids and templates bring their own."""
    is_bare = spec.chat_template == NO_TEMPLATE
    return any(feed.is_text and (is_bare or not feed.is_chat) for feed in feeds)


def _check_delimiters(
    spec: BuildSpec,
    feeds: Sequence[Feed],
    known: TokenInfo,
    info: TokenInfo,
    tokenizer: TokenizerSpec | None,
) -> None:
    """Refuse ids whose documents would run together, unless a flag has settled that."""
    if spec.add_eos and (info.eos_id is None or info.row_length):
        raise UsageError(
            "--add-eos needs documents, not rows of one length, and an EOS: pass --tokenizer."
        )
    omits_eos = known.tokenizer is not None and known.eos_id is None  # as its own build chose
    if info.eos_id is not None and not (spec.add_eos or spec.exact or omits_eos):
        for feed in feeds:
            if feed.split == TRAIN:
                refuse_undelimited(feed, info.eos_id, tokenizer.bos_id if tokenizer else None)


def _refuse_unused(spec: BuildSpec, feeds: Sequence[Feed]) -> None:
    has_chat = any(feed.is_chat for feed in feeds)
    for name in ("chat_template", "allow_dropped"):
        if getattr(spec, name) and not has_chat:
            raise UsageError(
                f"{flag(name)} is for conversations. Name their field with --messages, or with "
                "--prompt and --completion."
            )
    if spec.add_eos and any(feed.is_text for feed in feeds):
        raise UsageError("--add-eos applies to ids. Text gets its EOS anyway, so leave it out.")
    if _adds_delimiters(spec, feeds):
        return
    why = "These inputs are ids, which are copied as they are"
    if has_chat:
        why = "A conversation has the tokens that its template gives, and no others"
    unused = ["bos", "no_bos"]
    for name in [*unused, "no_eos" if has_chat else "allow_special"]:
        if getattr(spec, name):
            raise UsageError(f"{flag(name)} applies to text. {why}.")


def _refuse_unused_val_ratio(spec: BuildSpec, feeds: Sequence[Feed]) -> None:
    is_asked = spec.val_ratio not in (0, VAL_RATIO) and spec.read_by_0_2 is None
    if is_asked and not any(feed.val_ratio or feed.split == VALIDATION for feed in feeds):
        raise UsageError(
            "--val-ratio has no effect on token data, which keeps its own splits. Leave it out. "
            "For a validation split, add a file that is named as one."
        )


def _with_chat(build: Build, named: Any) -> Build:
    """Give the feeds of conversations a renderer. The tokenizer was loaded from `named`."""
    from tokenmill.tokenizer.chat import ChatRenderer, load_chat_template

    spec, tokenizer = build.spec, build.tokenizer
    assert tokenizer is not None
    is_bare = spec.chat_template == NO_TEMPLATE
    template = None if is_bare else load_chat_template(named, tokenizer, spec.chat_template)
    render = ChatRenderer(tokenizer, template, spec.allow_special, spec.allow_dropped)
    feeds = [
        replace(feed, units=[u.rendering(render) for u in feed.units]) if feed.is_chat else feed
        for feed in build.feeds
    ]
    if template is None:
        return replace(build, feeds=feeds)
    return replace(
        build,
        feeds=feeds,
        bos_id=None,  # a conversation need not start with it
        chat_template=template,
        tokenizer_files=tokenizer_files(tokenizer, bos=bool(spec.bos), parse_special=True)
        | template.files(),
    )


def _load_tokenizer(spec: BuildSpec, own: Any, verbatim: bool) -> TokenizerSpec | None:
    if (named := own if spec.tokenizer is None else spec.tokenizer) is None:
        return None
    try:
        return load_tokenizer(named, spec.eos, need_eos=not spec.no_eos)
    except TokenmillError as error:
        # Ids can be copied without the Hub tokenizer that their corpus merely names.
        only_named = spec.tokenizer is None and isinstance(own, str) and REPO_ID.fullmatch(own)
        if not (verbatim and only_named and spec.eos is None):
            raise
        log.warning("The data's tokenizer is left out; pass --tokenizer to add it. %s", error)
        return None


def _info_with_tokenizer(spec: BuildSpec, tokenizer: TokenizerSpec, known: TokenInfo) -> TokenInfo:
    name = tokenizer.name
    if known.tokenizer not in (None, tokenizer.identity):
        raise UsageError(f"These ids come from another tokenizer than {name}. Leave it out.")
    if known.eos_id not in (None, tokenizer.eos_id):
        raise UsageError(
            f"These ids end their documents with {known.eos_id}, but the EOS of {name} is "
            f"{tokenizer.eos_id}. Name the right token with --eos, or leave the tokenizer out."
        )
    allowing(tokenizer, spec.allow_special)  # which checks them
    return TokenInfo(
        choose_dtype(tokenizer, spec.dtype),
        tokenizer.vocab_size,
        None if spec.no_eos else tokenizer.eos_id,
        tokenizer.identity,
        known.row_length,
    )


def _dtype_for_ids(known: TokenInfo, asked: Any) -> np.dtype[Any]:
    """Choose the width of copied ids. Every id is checked against it as it is copied."""
    if asked is None:
        narrow = (known.vocab_size or 1 << 8 * known.dtype.itemsize) <= 1 << 16
        return np.dtype("<u2" if narrow else "<u4")
    for kind in (np.uint16, np.uint32):
        if asked in (kind, kind.__name__, np.dtype(kind)):
            return np.dtype(kind)
    raise UsageError(f"--dtype is {asked!r}; it must be uint16 or uint32.")
