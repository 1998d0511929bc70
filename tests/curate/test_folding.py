import random

import numpy as np
import pytest

from tests.support.tokenizers import code_points, soup
from tokenmill.curate.folding import NAMED_ESCAPES, letters, words
from tokenmill.curate.letters import fold_letters
from tokenmill.curate.word_hashes import hash_words
from tokenmill.ragged import Ragged


@pytest.mark.parametrize(
    ("text", "plain", "with_signs"),
    [
        ("Café\r\nOLE\u0301, well-\nknown", "cafe ole well known", "cafe ole , well - known"),
        ("Stra\xadße ＡＢ ﬁn_2", "strasse ab fin 2", "strasse ab fin _ 2"),
        ("GPT模型です。", "gpt 模 型 て ゙ す", "gpt 模 型 て ゙ す 。"),
        ("किताब कातिब", "किताब कातिब", "किताब कातिब"),
        ("a <= b 😀", "a b", "a <= b 😀"),
    ],
)
def test_words_ignore_case_accents_and_spacing(text, plain, with_signs):
    assert (words(text), words(text, signs=True)) == (plain.split(), with_signs.split())
    assert letters(text) == letters(plain.replace(" ", ""))


@pytest.mark.parametrize("signs", [False, True])
def test_the_loop_hashes_exactly_the_words_of_the_reference(signs):
    texts = [*soup(0, 500), "", "ﷺ㌖" * 3000, *(f"a{c}b {c}{c}" for c in code_points(4099))]
    found = hash_words(Ragged.from_bytes([text.encode() for text in texts]), signs)
    pairs = set()
    for number, text in enumerate(texts):
        pairs |= set(zip(words(text, signs), found.hashes.row(number).tolist(), strict=True))
    assert len(pairs) == len({word for word, _ in pairs}) == len({value for _, value in pairs})
    assert found.letters.tolist() == [len("".join(words(text))) for text in texts]
    visible = [len("".join(words(text, signs=True))) for text in texts]
    assert (found.letters + found.signs).tolist() == visible


def test_letters_undo_html_escapes_and_weigh_a_wide_character_as_three():
    assert letters("It&#39;s&nbsp;caf&eacute; &amp;#x41;&amp;amp;&lt;R&D;&x") == b"itscafeardx"
    assert [len(letters(text)) for text in ("Σοφός", "粉屋", "ไทย")] == [5, 6, 3]


def test_the_loop_gives_exactly_the_letters_of_the_reference():
    rng = random.Random(0)
    bits = [
        "&",
        "&amp;",
        "amp;",
        "AMP;",
        "#",
        "x",
        "X",
        "65",
        "e9",
        "1114112",
        ";",
        "lt",
        "é",
        "粉",
    ]
    texts = [*soup(0, 500), "", "ﷺ㌖" * 3000, *(f"a{c}b {c}{c}" for c in code_points(4099))]
    texts += ["".join(rng.choices(bits, k=rng.randrange(9))) for _ in range(20_000)]
    texts += [f"&{name};" for name in NAMED_ESCAPES]
    found = fold_letters(Ragged.from_bytes([text.encode() for text in texts]))
    assert [found.row(n).tobytes() for n in range(len(texts))] == list(map(letters, texts))


def test_the_pieces_of_one_text_may_cut_a_character_or_an_escape():
    data = np.frombuffer("a粉&#66;".encode() + b"\xe7\xb2c\x80\xf0", np.uint8)
    found = fold_letters(Ragged(data, np.arange(len(data) + 1)), is_one_text=True)
    assert found.values.tobytes() == letters("a粉bc")
    assert found.lengths.tolist() == [1, 3, 0, 0, 1, 0, 0, 0, 0, 0, 0, 1, 0, 0]
