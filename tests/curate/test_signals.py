import gzip
import json
import random
from pathlib import Path

import pytest

from tests.support.plain_signals import signals
from tokenmill.curate.annotating.signals import RULES, SCHEMA, signals_of
from tokenmill.ragged import Ragged

ROOT = Path(__file__).parents[2]
PIECES = [
    *("the", "The", "of,", "(and)", "t-o", "thé", "mill", "wheel", "x" * 31, "42", "#", "##a"),
    *(
        ".",
        "..",
        "...",
        "…",
        "!",
        "-",
        "•",
        "。",
        "「",
        "水",
        "車小屋",
        "ｶﾞ",
        "ภาษาไทย",
        "ี",
        "😀",
        "\0",
    ),
    *(" ", " ", " ", " ", "  ", "\t", "\n", "\n", "\n\n", "\r\n", " \n \n", "\u3000", "\xa0"),
]


def fast(*texts):
    return signals_of(Ragged.from_bytes([text.encode() for text in texts])).to_pylist()


def prose(count, seed=0, per_line=12, end=".", lengths=(4, 7)):
    rng = random.Random(seed)
    words = ["".join(rng.choices("abcdefgh", k=rng.randint(*lengths))) for _ in range(count)]
    lines = (" ".join(words[at : at + per_line]) + end for at in range(0, count, per_line))
    return "\n".join(lines)


def assert_plain(texts):
    for text, found in zip(texts, fast(*texts), strict=True):
        assert found == signals(text), text[:300]


def test_signals_equal_the_plain_reference_on_generated_text():
    rng, texts = random.Random(0), ["", " ", "\n", "a", "a " * 99, "a水" * 99, "." * 7]
    for _ in range(500):
        pieces = rng.sample(PIECES, rng.randint(2, 25))
        phrases = ["".join(rng.choices(pieces, k=rng.randint(1, 30))) for _ in range(5)]
        texts.append("".join(rng.choices(phrases, k=rng.randint(1, 10))))
    texts += ["".join(chr(rng.randrange(0xD800)) for _ in range(50)) for _ in range(2)]
    assert_plain(texts)


def test_signals_equal_the_plain_reference_on_the_manual_and_on_code():
    paths = [ROOT / "README.md", ROOT / "docs" / "cleaning.md", Path(json.decoder.__file__)]
    assert_plain([path.read_text("utf-8") for path in paths])


def test_signals_equal_the_plain_reference_on_web_pages(fixtures):
    files = sorted((fixtures / "text").glob("*.gz"))
    rows = [
        json.loads(line) for f in files for line in gzip.decompress(f.read_bytes()).splitlines()
    ]
    assert_plain([row.get("text") or row["raw_content"] for row in rows])


GOOD = "the of " + prose(120)
RUN = prose(12, 1, end="").split()


@pytest.mark.parametrize(
    ("flaw", "text"),
    {
        None: GOOD,
        "few_words": "the of " + prose(47),
        "many_words": "a " * 100_001,
        "hashes_per_word": GOOD + "#" * 13,
        "ellipses_per_word": "…" * 13 + GOOD,
        "bullet_lines": "• " + GOOD.replace("\n", "\n- "),
        "ellipsis_lines": GOOD.replace(".", "...", 4),
        "few_alphabetic_words": GOOD + "".join(f" {n}" for n in range(31)),
        "repeated_paragraphs": GOOD + "\n\nHome" * 2,
        "repeated_paragraph_chars": GOOD + f"\n\n{prose(60, 2)}" * 2 + "\n\na\n\nb",
        "repeated_lines": GOOD + "\nHome" * 6,
        "repeated_line_chars": GOOD + f"\n{prose(60, 2, 60)}" * 2,
        "top_2gram": GOOD + " buy cheap" * 30,
        "repeated_10grams": GOOD + "".join(f" {' '.join(RUN[:10])} {c}" for c in "xyz"),
        "short_lines": "the of " + prose(120, per_line=3),
        "some_repeated_lines": GOOD + "\nRead all about it." * 2,
        "newlines_per_word": GOOD + "\n" * 30,
        "few_punctuated_lines": GOOD.replace(".", ""),
        "short_words": prose(60, lengths=(2, 2)),
        "long_words": prose(120, lengths=(11, 12)),
        "few_stop_words": prose(120),
    }.items(),
    ids=lambda value: str(value)[:24],
)
def test_a_flaw_is_the_first_rule_that_is_broken(flaw, text):
    found = fast(text)[0]["flaw"]
    assert found.startswith("repeated_") if flaw == "repeated_10grams" else found == flaw


def test_windows_line_ends_change_only_the_bytes():
    text = GOOD + "\n\nHome\n\nHome\nMore...\n"
    unix, windows = fast(text, text.replace("\n", "\r\n"))
    assert windows == unix | {"bytes": unix["bytes"] + text.count("\n")}


@pytest.mark.parametrize(
    ("text", "by_a_dictionary"),
    [
        ("我们今天去公园散步，天气非常好。", 8),
        ("今日は公園を散歩しました。天気がとても良かったです。", 14),
        ("วันนี้เราไปเดินเล่นที่สวนสาธารณะ อากาศดีมาก", 11),
    ],
)
def test_scripts_with_no_spaces_get_about_their_number_of_words(text, by_a_dictionary):
    assert fast(text)[0]["words"] == pytest.approx(by_a_dictionary, rel=0.2)


def test_the_manual_defines_every_signal_and_rule():
    page = (ROOT / "docs" / "quality.md").read_text("utf-8")
    rows = [line for line in page.splitlines() if line.startswith("|")]
    assert all(any(f"`{name}`" in row for row in rows) for name in SCHEMA.names[:-1])
    for rule in RULES:
        assert any(f"`{rule.name}`" in row and f"{rule.limit:,}" in row for row in rows), rule
