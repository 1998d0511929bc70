"""A tokenizer as a value: its tokenizer.json, its end and start tokens, and a hash of them.

Truncation, padding, dropout and templates are taken out of the JSON here, once, so that no engine
and no later reader of the saved file can apply them. Making a spec costs one load by `tokenizers`,
which the encoder then reuses.
"""

import contextlib
import difflib
import hashlib
import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from tokenizers import Tokenizer, models

from tokenmill.errors import DataError, UsageError
from tokenmill.tokenizer import special
from tokenmill.tokenizer.original import Original

Json = dict[str, Any]

# Ids size tables in both engines. The largest vocabularies in use have about a million.
MAX_VOCAB_SIZE = 1 << 24


@dataclass(frozen=True)
class TokenizerSpec:
    name: str  # fit to publish: never a local path
    json: str = field(repr=False)
    identity: str
    vocab_size: int  # the largest id plus one, added tokens included
    eos_id: int
    eos_token: str
    bos_id: int | None
    original: Original | None = field(default=None, repr=False, compare=False)  # if converted
    exact_scores: bool = False  # see `backend`
    template_start: tuple[int, ...] = ()  # the ids that the tokenizer's template put before a text

    @property
    def start_id(self) -> int | None:
        """The id that begins a document: the BOS, or else the template's one token, like [CLS]."""
        if self.bos_id is None and len(self.template_start) == 1:
            return self.template_start[0]
        return self.bos_id


def wants_bos(spec: TokenizerSpec, asked: bool | None = None) -> bool:
    """Decide whether documents begin with a BOS: as `asked`, or else as the template has it.

    A model whose prompts all begin with a BOS must be trained on documents that do too.
    """
    if asked and spec.start_id is None:
        raise UsageError(f"--bos was given, but {spec.name} has no BOS token. Leave it out.")
    if asked is not None:
        return asked
    if spec.template_start not in ((), (spec.start_id,)):
        tokens = [special.spelling(backend(spec.json, False), i) for i in spec.template_start]
        raise UsageError(
            f"The template of {spec.name} puts {''.join(tokens)!r} before each text, which is not "
            "just its BOS. Pass --no-bos (bos=False) to begin documents with nothing, or --bos "
            "(bos=True) to begin them with the BOS alone."
        )
    return bool(spec.template_start)


def backend(text: str, parse_special: bool, exact_scores: bool = False) -> Tokenizer:
    """Load the `tokenizers` object for a tokenizer.json. It is shared: do not change it.

    `tokenizers` may misread the last digit of a Unigram score, which then settles a tie the other
    way. `exact_scores` reads them as written, and so as the object that wrote them holds them.
    """
    return _backend(text, parse_special, exact_scores)


@lru_cache(maxsize=2)
def _backend(text: str, parse_special: bool, exact_scores: bool) -> Tokenizer:
    tokenizer = Tokenizer.from_str(text)
    if exact_scores and isinstance(tokenizer.model, models.Unigram):
        model = json.loads(text)["model"]
        vocab = [tuple(entry) for entry in model["vocab"]]
        tokenizer.model = models.Unigram(vocab, model["unk_id"], model.get("byte_fallback", False))
    tokenizer.encode_special_tokens = not parse_special  # not part of the JSON, nor of a pickle
    return tokenizer


def added_tokens(spec: TokenizerSpec) -> dict[int, str]:
    """Map the id of each added token, special or not, to its text."""
    added = backend(spec.json, False).get_added_tokens_decoder()
    return {i: token.content for i, token in added.items()}


def encode_text(spec: TokenizerSpec, text: str) -> list[int]:
    """Encode one short text, with no BOS or EOS. Many texts are far faster on an `Encoder`."""
    return list(backend(spec.json, False).encode(text, add_special_tokens=False).ids)


@contextlib.contextmanager
def tokenizers_errors(problem: str) -> Iterator[None]:
    """Turn a failure of `tokenizers`, a bare Exception or a Rust panic, into a `DataError`."""
    try:
        yield
    except BaseException as error:
        # A panic's class cannot be imported, so it is known as the only other `BaseException`.
        is_panic = not isinstance(error, Exception | KeyboardInterrupt | SystemExit | GeneratorExit)
        is_misread = isinstance(error, ValueError | LookupError | TypeError | AttributeError)
        if is_panic or is_misread or type(error) is Exception:
            raise DataError(f"{problem}: {str(error)[:300]}") from error
        raise


def make_spec(
    name: str,
    config: Json,
    stated: special.Stated,
    eos: special.EosChoice,
    original: Original | None = None,
) -> TokenizerSpec:
    """Make a spec from a parsed tokenizer.json, and what its other files state of EOS and BOS."""
    with tokenizers_errors(f"{name} is not a tokenizer that `tokenizers` can load"):
        model = config["model"]
        start = special.template_start(config.get("post_processor"))
        config.update(truncation=None, padding=None, post_processor=None)
        model.setdefault("type", _untyped_model(model))
        if model.get("dropout"):
            model["dropout"] = None
        vocab = model["vocab"]
        largest = max(vocab.values()) if isinstance(vocab, dict) else len(vocab) - 1
        if largest >= MAX_VOCAB_SIZE:
            raise ValueError(f"it holds the id {largest}; ids must be below {MAX_VOCAB_SIZE:,}")
        text = _dumps(config)
        tokenizer = backend(text, False)

    added = tokenizer.get_added_tokens_decoder()
    eos_id = special.eos_id(name, tokenizer, stated, eos)

    # `tokenizers` renumbers added tokens that leave a gap, so the file's own ids may be untrue.
    # And EOS must count as special, or text that spells it out would end a document.
    flags = ("content", "single_word", "lstrip", "rstrip", "normalized")
    tokens = [
        {"id": i, "special": token.special or i == eos_id} | {f: getattr(token, f) for f in flags}
        for i, token in sorted(added.items())
    ]
    if tokens != config.get("added_tokens"):
        config["added_tokens"] = tokens
        text = _dumps(config)
    bos_id = special.bos_id(tokenizer, stated)
    if not start and bos_id is not None and stated.get("add_bos_token") is True:
        start = (bos_id,)
    return TokenizerSpec(
        name=name,
        json=text,
        identity=_identity(config, tokenizer, eos_id),
        vocab_size=max([largest, *added]) + 1,
        eos_id=eos_id,
        eos_token=special.spelling(tokenizer, eos_id),
        bos_id=bos_id,
        original=original,
        template_start=start,
    )


def allowing(spec: TokenizerSpec, tokens: Collection[str]) -> TokenizerSpec:
    """Return a copy of `spec` in which these special tokens become ids wherever they stand.

    Its identity stays, since every id means what it meant, and such data mixes with any other.
    """
    if not tokens:
        return spec
    config = json.loads(spec.json)
    added = {token["content"]: token for token in config["added_tokens"]}
    for token in tokens:
        if token not in added:
            close = difflib.get_close_matches(token, added, 6, 0)
            raise UsageError(
                f"--allow-special is {token!r}, which is not a special token of {spec.name}. "
                f"It has {', '.join(map(repr, close)) or 'none'}."
            )
        added[token]["special"] = False
    return replace(spec, json=_dumps(config))


def tokenizer_files(
    spec: TokenizerSpec, *, bos: bool = False, parse_special: bool = False
) -> dict[str, bytes]:
    """Make the files with which `AutoTokenizer` gives the same ids as a build, less the EOS.

    The config names the generic class, because a model's own class may rebuild the pipeline.
    """
    text = spec.json
    config: Json = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": spec.eos_token,
        "bos_token": None,
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
        "split_special_tokens": not parse_special,
    }
    if (bos_id := spec.start_id if bos else spec.bos_id) is not None:
        config["bos_token"] = special.spelling(backend(text, False), bos_id)
        if bos:
            template = _bos_template(config["bos_token"], bos_id)
            text = _dumps(json.loads(text) | {"post_processor": template})
    return {
        "tokenizer.json": text.encode(),
        "tokenizer_config.json": json.dumps(config, indent=2).encode() + b"\n",
    }


def steps(part: Json | None) -> list[Json]:
    """Flatten a normalizer, pre-tokenizer or decoder to a list, however its Sequences nest."""
    if part is None:
        return []
    for key in ("normalizers", "pretokenizers", "decoders"):
        if key in part:
            return [step for child in part[key] for step in steps(child)]
    return [part]


def pipeline(tokenizer: Tokenizer, part: str) -> list[Json]:
    """List the steps of one part of a loaded tokenizer, in today's spelling and with defaults."""
    component = getattr(tokenizer, part)
    return [] if component is None else steps(json.loads(component.__getstate__()))


def spaced_merges(model: Json) -> list[str]:
    """List a BPE's merges as strings "a b". Older files hold them so, and newer ones as pairs."""
    merges: list[Any] = model.get("merges") or []
    return merges if merges and isinstance(merges[0], str) else list(map(" ".join, merges))


def _dumps(config: object) -> str:
    return json.dumps(config, ensure_ascii=False, separators=(",", ":"))


def _untyped_model(model: Json) -> str:
    if "merges" in model:
        return "BPE"
    if isinstance(model["vocab"], list):
        return "Unigram"
    return "WordPiece" if "max_input_chars_per_word" in model else "WordLevel"


def _identity(config: Json, tokenizer: Tokenizer, eos_id: int) -> str:
    """Hash what decides the ids, in a form that saving the file again does not change."""
    model = config["model"]
    vocab = model["vocab"]
    if isinstance(vocab, dict):
        entries = [sorted(vocab, key=vocab.__getitem__), sorted(vocab.values())]
    else:  # scores lose their last digit on a trip through `tokenizers`
        entries = [[piece for piece, _ in vocab], [f"{score:.6g}" for _, score in vocab]]
    options = {key: value for key, value in model.items() if key not in ("vocab", "merges")}
    parts = [options, *pipeline(tokenizer, "normalizer"), *pipeline(tokenizer, "pre_tokenizer")]
    # `transformers` rewrites a special token's flags, which do nothing while it counts as text.
    parts += [
        {"id": token["id"], "special": token["content"]} if token["special"] else token
        for token in config["added_tokens"]
    ]
    # Later versions of the format add fields that are off by default.
    settings = [
        {key: value for key, value in part.items() if value and key != "trim_offsets"}
        for part in parts
    ]
    content = json.dumps([settings, entries, spaced_merges(model), eos_id], sort_keys=True)
    return hashlib.sha256(content.encode()).hexdigest()[:32]


def _bos_template(token: str, token_id: int) -> Json:
    start = {"SpecialToken": {"id": token, "type_id": 0}}
    first, second = ({"Sequence": {"id": which, "type_id": 0}} for which in "AB")
    return {
        "type": "TemplateProcessing",
        "single": [start, first],
        "pair": [start, first, start, second],
        "special_tokens": {token: {"id": token, "ids": [token_id], "tokens": [token]}},
    }
