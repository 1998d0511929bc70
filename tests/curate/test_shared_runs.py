import random

import numpy as np
import pytest

from tokenmill.curate.shared_runs import SHORTEST_RUN, RunIndex
from tokenmill.ragged import Ragged


def plain_runs(texts, documents):
    """Try every pair of places."""
    for number, text in enumerate(texts):
        origin = 0
        for document, letters in enumerate(documents):
            for place, start in np.ndindex(len(letters), len(text)):
                if place and start and letters[place - 1] == text[start - 1]:
                    continue
                size, most = 0, min(len(letters) - place, len(text) - start)
                while size < most and letters[place + size] == text[start + size]:
                    size += 1
                if size >= min(SHORTEST_RUN, len(text)):
                    yield [number, document, origin + place, start, size]
            origin += len(letters)


def index_of(texts, most):
    return RunIndex(texts, np.arange(len(texts)), np.full(len(texts), most))


@pytest.mark.parametrize("seed", range(4))
def test_the_index_finds_exactly_the_runs_of_the_reference(seed):
    rng = random.Random(seed)
    texts = [bytes(rng.choices(b"abcdefgh\x90", k=size)) for size in (8, 15, 16, 23, 24, 40, 90)]
    texts.append(texts[-1][10:60] + texts[-2])
    pieces = [t[rng.randrange(9) : len(t) - rng.randrange(9)] for t in texts * 3] + texts + [b"a"]
    documents = [b"".join(rng.choices(pieces, k=rng.randrange(4))) for _ in range(25)]
    documents += [texts[5][:20], texts[5][20:], texts[0]]
    found = index_of(texts, 9).runs_in(Ragged.from_bytes(documents)).tolist()
    assert found == sorted(plain_runs(texts, documents)) and len(found) > 20


@pytest.mark.parametrize("size", [0, 7, 8, 15, 16])
def test_a_corpus_may_be_as_short_as_a_text_or_shorter(size):
    texts = [b"abcdefgh", b"abcdefghijklmnop"]
    found = index_of(texts, 9).runs_in(Ragged.from_bytes([texts[1][:size]]))
    assert found[:, 0].tolist() == list(range(size // 8))


def test_a_text_of_stock_wording_alone_is_still_found_whole():
    parts = [b"themillergrinds", b"oatsandbarley", b"everymorning", b"besidetheriver"]
    texts = [a + b + c + d for a in parts for b in parts for c in parts for d in parts]
    index = index_of(texts, 2)
    assert index.stock_letters(27)[:48].all()
    assert [27, 0, 0, 0, 54] in index.runs_in(Ragged.from_bytes([texts[27]])).tolist()


def test_a_table_of_zeros_proposes_nothing():
    index = index_of([b"whatisthesumofthislist" + b"0" * 60], 9)
    assert not len(index.runs_in(Ragged.from_bytes([b"0" * 10_000])))
