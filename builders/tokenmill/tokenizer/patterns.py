"""The split patterns that are understood here, spelled exactly as published tokenizers spell them.

gigatoken recognises a pattern by its spelling and runs a hand-written splitter in its place. The
tests hold each of these to `tokenizers`. tiktoken's possessive spelling of cl100k is left out on
purpose: gigatoken takes it, but the regex engine of `tokenizers` reads `{1,3}+` and `$` otherwise.
"""

import re

from tokenizers import Regex, pre_tokenizers

from tokenmill.errors import UsageError
from tokenmill.tokenizer.spec import Json

_ENDING = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SIGNS = r" ?[^\s\p{L}\p{N}]+"
_SPACES = r"\s+(?!\S)|\s+"
_LINES = r"\s*[\r\n]+|" + _SPACES
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED = (f"{_LEAD}{_UPPER}*{_LOWER}+", f"{_LEAD}{_UPPER}+{_LOWER}*")
_WORD = _LEAD + r"\p{L}+"
_DIGIT, _DIGITS = r"\p{N}", r"\p{N}{1,3}"

PATTERNS = {
    name: "|".join(alternatives)
    for name, alternatives in {
        "gpt2": ["'(?:[sdmt]|ll|ve|re)", r" ?\p{L}+", r" ?\p{N}+", _SIGNS, _SPACES],
        "llama3": [_ENDING, _WORD, _DIGITS, _SIGNS + r"[\r\n]*", _LINES],
        "nanochat": [_ENDING, _WORD, r"\p{N}{1,2}", _SIGNS + r"[\r\n]*", _LINES],
        "qwen2": [_ENDING, _WORD, _DIGIT, _SIGNS + r"[\r\n]*", _LINES],
        "qwen3.5": [
            _ENDING, _LEAD + r"[\p{L}\p{M}]+", _DIGIT, r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*", _LINES,
        ],
        "o200k": [*(f"{word}{_ENDING}?" for word in _CASED), _DIGITS, _SIGNS + r"[\r\n/]*", _LINES],
        "nemotron": [*_CASED, _DIGIT, _SIGNS + r"[\r\n/]*", _LINES],
    }.items()
}  # fmt: skip

_POSSESSIVE = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|"
    + _SPACES
)

# Other spellings of the same splits. gigatoken knows the first, but runs it as if possessive.
SYNONYMS = {
    PATTERNS["llama3"].replace(r"\s*[\r\n]+", r"\s*[\r\n]"): PATTERNS["llama3"],
    PATTERNS["gpt2"].replace("'(?:[sdmt]|ll|ve|re)", _ENDING[4:-1]): PATTERNS["gpt2"],
    _POSSESSIVE.replace("DIGITS", _DIGITS): PATTERNS["llama3"],
    _POSSESSIVE.replace("DIGITS", r"\p{N}{1,2}"): PATTERNS["nanochat"],
}

DEEPSEEK = (
    _DIGITS,
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+"
    "|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|" + _SPACES,
)


_WAY_OUT = f"Give a regular expression, or one of {', '.join(PATTERNS)}."


def pattern_of(given: str) -> str:
    """Return the split pattern of this name, or else check that `given` is a regular expression."""
    if given not in PATTERNS and re.fullmatch(r"[\w.-]*", str(given)):
        raise UsageError(f"There is no pattern named {given!r}. {_WAY_OUT}")
    return PATTERNS.get(given, given)


def byte_level_splitter(given: str) -> pre_tokenizers.PreTokenizer:
    if (pattern := pattern_of(given)) == PATTERNS["gpt2"]:
        return pre_tokenizers.ByteLevel(add_prefix_space=False)
    try:
        regex = Regex(pattern)
    except Exception as error:
        raise UsageError(f"The pattern does not compile ({error}). {_WAY_OUT}") from error
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    return pre_tokenizers.Sequence([pre_tokenizers.Split(regex, "isolated"), as_bytes])


def is_known_split(steps: list[Json]) -> bool:
    """Tell whether these pre-tokenizer steps only split by a known pattern and map bytes."""
    if not steps or steps[-1]["type"] != "ByteLevel":
        return False
    *splits, last = steps
    if last["use_regex"]:  # GPT-2's pattern is built in
        return not splits or (isolates_digits(steps) and not last["add_prefix_space"])
    if last["add_prefix_space"] or any(step["type"] != "Split" for step in splits):
        return False
    regexes = tuple(step["pattern"].get("Regex") for step in splits)
    modes = {(step["behavior"], step["invert"]) for step in splits}
    if regexes == DEEPSEEK:
        return modes == {("Isolated", False)}
    # Each single pattern matches every character, so keeping its matches is isolating them.
    keeps_matches = modes <= {("Isolated", False), ("Removed", True)}
    return keeps_matches and len(regexes) == 1 and regexes[0] in (*PATTERNS.values(), *SYNONYMS)


def isolates_digits(steps: list[Json]) -> bool:
    return steps[:-1] == [{"type": "Digits", "individual_digits": True}]
