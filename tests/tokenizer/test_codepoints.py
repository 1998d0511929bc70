import re
import unicodedata

import numpy as np
import pytest

from tests.support import tokenizers as made
from tests.support.tokenizers import assemble, assert_exact
from tokenmill.ragged import Ragged
from tokenmill.tokenizer import Encoder
from tokenmill.tokenizer.codepoints import Digits, Scanner
from tokenmill.tokenizer.patterns import PATTERNS, SYNONYMS

pytest.importorskip("gigatoken")


def in_company(char):
    """A document of its own, so that a doubtful neighbour cannot send it to `tokenizers`."""
    return f"a{char}a,A{char}Aa 1{char}1!{char}!  {char} '{char}a\n{char}\n"


@pytest.mark.parametrize("name", ["byte-level", "digits", "llama3", "qwen3.5", "o200k", "deepseek"])
@pytest.mark.parametrize("step", [101, pytest.param(1, marks=pytest.mark.full)])
def test_every_code_point_is_split_as_tokenizers_splits_it(name, step):
    encoder = Encoder(assemble(made.revealing_bytes(), made.SPLITTERS[name]))
    # The planes in use. Beyond them all is unassigned or private, and `test_published` goes there.
    points = [
        c for c in made.code_points(step) if c < "\U00034000" or "\U000e0000" <= c < "\U000e1000"
    ]
    slow = assert_exact(encoder, [in_company(char) for char in points])
    assert slow < sum(unicodedata.category(char) == "Cn" for char in points) + 50


def test_nfc_orders_and_composes_as_tokenizers_does():
    encoder = Encoder(assemble(made.bpe(made.ALPHABET), made.byte_level(), {"type": "NFC"}))
    chars = [chr(point) for point in range(0x80, 0x30000) if not 0xD800 <= point < 0xE000]
    marks = [char for char in chars if unicodedata.category(char)[0] == "M"]
    composed = [char for char in chars if not unicodedata.is_normalized("NFD", char)]
    texts = [f"a\u0345{mark}\u0334 e{mark}\u0301" for mark in marks]
    texts += composed + [unicodedata.normalize("NFD", char) for char in composed]
    texts += ["\U000105d2\u0307", "\U00016d67\U00016d67", "a\u1acf\u0323"]  # from Unicode 16 and 17
    assert assert_exact(encoder, texts) < len(texts) / 10


def test_the_scan_finds_characters_of_every_width_up_to_the_last_byte():
    def scan(text):
        found = Scanner(False, Digits.ALONE).scan(one_row(text.encode()))
        return [sorted(positions.tolist()) for positions in found]

    assert scan("") == scan("plain") == scan("é") == scan("日本😀é") == [[], []]
    assert scan("é\u0378日\u088f😀\U0003338d") == [[2, 7, 14], []]
    assert scan("a²") == [[], [1, 3]]
    padding = "a" * ((1 << 19) - 1)  # the character lies across two blocks
    assert scan(padding + "\u088f") == [[len(padding)], []]


@pytest.mark.parametrize("spacing", [5, 3000, 4096, 40_000])
def test_characters_are_found_however_thinly_they_are_spread(spacing):
    rng, odd = np.random.default_rng(spacing), "\U000e0080".encode()
    gaps = rng.integers(0, 2 * spacing, min(20_000, 9_000_000 // spacing))
    text = b"".join(b"a" * gap + ("é".encode(), odd)[gap % 2] for gap in gaps.tolist()) + odd
    doubtful, _ = Scanner(False, None).scan(one_row(text))
    assert doubtful.tolist() == [found.start() for found in re.finditer(re.escape(odd), text)]


def one_row(data):
    return Ragged.from_rows([np.frombuffer(data, np.uint8)])


def test_digits_go_in_pairs_from_the_start_of_each_run_on_the_fast_engine():
    pattern = next(regex for regex, known in SYNONYMS.items() if known == PATTERNS["nanochat"])
    splitter = made.sequence(made.split(pattern), made.byte_level(regex=False))
    encoder = Encoder(made.assemble(made.greedy_bytes(byte_fallback=True), splitter))
    texts = ["1", "123", "1234", *made.soup(0, 2000, bits=[*"1201200²٣ a.", "1234"])]
    assert (encoder.engine, made.assert_exact(encoder, texts)) == ("gigatoken", 0)
