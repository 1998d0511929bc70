from itertools import pairwise

import numpy as np

from tokenmill.formats.protocol import TokenInfo
from tokenmill.storage.read_ahead import ReadAhead, bytes_ahead, tokens_ahead

MIB = 1 << 20


class Hinted:
    def __init__(self, length, **info):
        self.length, self.info, self.hints = length, TokenInfo(np.dtype("<u2"), **info), []

    def __len__(self):
        return self.length

    def prefetch(self, start, stop):
        self.hints.append((start, stop))


def test_the_distance_grows_with_what_was_read():
    assert [bytes_ahead(n * MIB) // MIB for n in (0, 4, 9, 32, 999)] == [4, 4, 9, 32, 32]
    assert [bytes_ahead(n * MIB, guessed=True) // MIB for n in (0, 8, 999)] == [0, 2, 32]


def test_readers_share_a_quarter_of_the_cache():
    assert bytes_ahead(999 * MIB, 16 * MIB) == 4 * MIB
    assert bytes_ahead(999 * MIB, 16 * MIB, readers=4) == MIB
    assert tokens_ahead(Hinted(0, cache_limit=8 * MIB).info) == MIB


def test_decoded_data_is_asked_for_a_whole_block_ahead():
    assert tokens_ahead(Hinted(0, block_tokens=1 << 27, cache_limit=MIB).info) == 1 << 27


def test_every_token_is_hinted_once_before_it_is_read_and_none_past_the_stop():
    tokens = Hinted(200 * MIB)
    ahead = ReadAhead(tokens, stop=100 * MIB)
    for position in range(0, 100 * MIB, MIB // 16):
        ahead.reached(position)
        assert position < tokens.hints[-1][1] <= position + 16 * MIB
    assert (tokens.hints[0][0], tokens.hints[-1][1]) == (0, 100 * MIB)
    assert all(one[1] == other[0] for one, other in pairwise(tokens.hints))
    assert len(tokens.hints) < 50


def test_a_jump_either_way_starts_small_again():
    tokens = Hinted(900 * MIB)
    ahead = ReadAhead(tokens)
    for position in (*range(50), 500, 20):
        ahead.reached(position * MIB)
    assert tokens.hints[-2:] == [(500 * MIB, 502 * MIB), (20 * MIB, 22 * MIB)]
