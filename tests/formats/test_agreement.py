import numpy as np
import pytest

import tokenmill
from tests.support.array_tokens import ArrayTokens
from tokenmill import UsageError
from tokenmill.curate.overlap import find_overlap
from tokenmill.tokens.compose import concatenate

WAYS_TO_MEET = {
    "joined": lambda a, b: concatenate([a, b]),
    "mixed": lambda a, b: tokenmill.TokenStream({"a": a, "b": b}, 4, 1),
    "compared": find_overlap,
}


def stating(facts):
    return ArrayTokens(np.arange(1, 21, dtype="<u2"), [10, 10], **facts)


@pytest.mark.parametrize("meet", WAYS_TO_MEET.values(), ids=WAYS_TO_MEET)
@pytest.mark.parametrize(
    ("one", "other", "agree"),
    [
        ({"tokenizer": "a"}, {"tokenizer": "b"}, False),
        ({"tokenizer": "a", "vocab_size": 50}, {"vocab_size": 60}, False),
        ({"eos_id": 10}, {"eos_id": 20}, False),
        ({"tokenizer": "a", "vocab_size": 50}, {"tokenizer": "a", "vocab_size": 64}, True),
        ({"tokenizer": "a", "vocab_size": 50, "eos_id": 10}, {}, True),
    ],
)
def test_every_way_of_combining_ids_judges_their_tokenizers_alike(meet, one, other, agree):
    if agree:
        assert meet(stating(one), stating(other)) is not None
    else:
        with pytest.raises(UsageError, match="different"):
            meet(stating(one), stating(other))
