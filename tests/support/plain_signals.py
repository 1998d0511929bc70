"""The quality signals in plain Python, as the manual defines them."""

import re
from collections import Counter

import numpy as np

from tokenmill.curate.folding import Role, fold_character

STOP_WORDS = {"the", "be", "to", "of", "and", "that", "have", "with"}


def _sort(character):
    if character.isspace():
        return " "
    if any(role == Role.WORD for _, role in fold_character(character)):
        return "T" if character < "\u2000" else "H"
    return "a" if character.isalnum() else "."


def words_of(text):
    sorts = "".join(map(_sort, text))
    return [text[m.start() : m.end()] for m in re.finditer(r"(H{1,2}|T{1,4})\.*|[a.]+", sorts)]


def _repeats(items):
    """The items that came before."""
    seen = set()
    return [item for item in items if item in seen or seen.add(item)]


def _size(words):
    return sum(map(len, words))


def signals(text):
    words = words_of(text)
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    worded = [tuple(words_of(line)) for line in lines]
    paragraphs = [
        tuple(tuple(words_of(line)) for line in part.strip().split("\n"))
        for part in re.split(r"\n\s*\n", text)
        if part.strip()
    ]
    bare = {"".join(c.lower() if c.isascii() else c for c in w if c.isalnum()) for w in words}
    size = _size(words)
    ratios = {
        "word_length": (size, len(words)),
        "alphabetic_words": (sum(any(map(str.isalpha, word)) for word in words), len(words)),
        "hashes_per_word": (text.count("#"), len(words)),
        "ellipses_per_word": (text.count("...") + text.count("…"), len(words)),
        "newlines_per_word": (text.count("\n"), len(words)),
        "bullet_lines": (sum(line[0] in "-•‣◦▪●" for line in lines), len(lines)),
        "ellipsis_lines": (sum(line.endswith(("...", "…")) for line in lines), len(lines)),
        "punctuated_lines": (sum(line[-1] in ".!?。．｡！？؟۔।॥።။។" for line in lines), len(lines)),
        "short_lines": (sum(len(line) <= 30 for line in lines), len(lines)),
        "repeated_lines": (len(_repeats(worded)), len(lines)),
        "repeated_line_chars": (sum(map(_size, _repeats(worded))), size),
        "repeated_paragraphs": (len(_repeats(paragraphs)), len(paragraphs)),
        "repeated_paragraph_chars": (sum(sum(map(_size, p)) for p in _repeats(paragraphs)), size),
    }
    for n in range(2, 11):
        runs = [tuple(words[at : at + n]) for at in range(len(words) - n + 1)]
        if n <= 4:
            repeated = [(count, _size(run)) for run, count in Counter(runs).items() if count > 1]
            count, length = max(repeated, default=(0, 0))
            ratios[f"top_{n}gram"] = (min(count * length, size), size)
        else:
            seen, covered = set(), set()
            for at, run in enumerate(runs):
                if run in seen:
                    covered.update(range(at, at + n))
                seen.add(run)
            ratios[f"repeated_{n}grams"] = (_size(words[at] for at in covered), size)
    found = {"bytes": len(text.encode()), "words": len(words), "lines": len(lines)}
    found["stop_words"] = len(bare & STOP_WORDS)
    exact = found | {name: part / (whole or 1) for name, (part, whole) in ratios.items()}
    stored = {name: float(np.float32(exact[name])) for name in ratios}
    return found | stored | {"flaw": _flaw(exact)}


def _flaw(s):
    broken = {
        "few_words": s["words"] < 50,
        "many_words": s["words"] > 100_000,
        "hashes_per_word": s["hashes_per_word"] > 0.1,
        "ellipses_per_word": s["ellipses_per_word"] > 0.1,
        "bullet_lines": s["bullet_lines"] > 0.9,
        "ellipsis_lines": s["ellipsis_lines"] > 0.3,
        "few_alphabetic_words": s["alphabetic_words"] < 0.8,
        "repeated_paragraphs": s["repeated_paragraphs"] > 0.3,
        "repeated_paragraph_chars": s["repeated_paragraph_chars"] > 0.2,
        "repeated_lines": s["repeated_lines"] > 0.3,
        "repeated_line_chars": s["repeated_line_chars"] > 0.2,
        **{f"top_{n}gram": s[f"top_{n}gram"] > (24 - 2 * n) / 100 for n in (2, 3, 4)},
        **{f"repeated_{n}grams": s[f"repeated_{n}grams"] > (20 - n) / 100 for n in range(5, 11)},
        "short_lines": s["short_lines"] > 0.67,
        "some_repeated_lines": s["repeated_line_chars"] > 0.01,
        "newlines_per_word": s["newlines_per_word"] > 0.3,
        "few_punctuated_lines": s["punctuated_lines"] < 0.12,
        "short_words": s["word_length"] < 3,
        "long_words": s["word_length"] > 10,
        "few_stop_words": s["stop_words"] < 2,
    }
    return next((name for name, is_broken in broken.items() if is_broken), None)
