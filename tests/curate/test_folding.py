import pytest

from tests.support.tokenizers import code_points, soup
from tokenmill.curate.folding import fold, words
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
    assert fold(text) == plain.replace(" ", "")


@pytest.mark.parametrize("signs", [False, True])
def test_the_loop_hashes_exactly_the_words_of_the_reference(signs):
    texts = [*soup(0, 500), "", "ﷺ㌖" * 3000, *(f"a{c}b {c}{c}" for c in code_points(4099))]
    found = hash_words(Ragged.from_bytes([text.encode() for text in texts]), signs)
    pairs = set()
    for number, text in enumerate(texts):
        pairs |= set(zip(words(text, signs), found.hashes.row(number).tolist(), strict=True))
    assert len(pairs) == len({word for word, _ in pairs}) == len({value for _, value in pairs})
    assert found.letters.tolist() == [len(fold(text)) for text in texts]
    visible = [len("".join(words(text, signs=True))) for text in texts]
    assert (found.letters + found.signs).tolist() == visible
