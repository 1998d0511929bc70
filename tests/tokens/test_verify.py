import functools

import numpy as np
import pytest

from tests.support.array_tokens import ArrayTokens
from tests.support.longcrawl import random_rows, write_array
from tests.support.token_files import EOS, documents, flat
from tokenmill import open_tokens
from tokenmill.tokens import compose, verify

DOCS = documents(300)
IDS = np.array(flat(DOCS), np.uint16)


@pytest.fixture(params=[None, 97, 193], autouse=True)
def step(request, monkeypatch):
    """What is found must not depend on where the scan's steps or units fall."""
    if request.param:
        monkeypatch.setattr(verify, "scan", functools.partial(compose.scan, size=97))
        monkeypatch.setattr(compose, "_SCAN_DOCUMENTS", 7)
    if request.param == 193:
        monkeypatch.setattr(verify, "UNIT_TOKENS", 193)


def check_content(*arguments, **options):
    content = verify.Content(*arguments, **options)
    return content.findings([content.scan(*span) for span in content.ranges()])


def check(docs, indexed=True, made_from="other", **info):
    lengths = list(map(len, docs)) if indexed else None
    tokens = ArrayTokens(flat(docs), lengths, **{"dtype": "<u2", "eos_id": EOS} | info)
    return check_content(tokens, made_from, "train")


check_ids = functools.partial(check, indexed=False)


def only(findings):
    (problem,) = findings.problems
    return problem


@pytest.mark.parametrize("indexed", [True, False])
@pytest.mark.parametrize(
    "docs",
    [DOCS, [[EOS, *doc[:-1]] for doc in DOCS], [*DOCS[:20], DOCS[20][:-1]]],
    ids=["EOS after", "delimiter before", "last document cut"],
)
def test_sound_data_raises_no_alarm(docs, indexed):
    assert check(docs, indexed, vocab_size=50257) == verify.Findings()


@pytest.mark.parametrize("made_from", ["text", "other"])
def test_a_bos_that_is_the_eos_is_not_a_doubled_eos(made_from):
    assert check([[EOS, *doc] for doc in DOCS], made_from=made_from) == verify.Findings()


@pytest.mark.parametrize(
    ("wrong", "info"), [(50257, {"vocab_size": 50257}), (-100, {}), (2**24, {})]
)
def test_an_id_outside_the_vocabulary_is_found_where_it_is(wrong, info):
    ids = IDS.astype(np.int32)
    ids[[4321, 5000]] = wrong
    problem = only(check_ids([ids], dtype="<i4", **info))
    assert f": 2. The first is {wrong}, token 4,321" in problem


@pytest.mark.parametrize("start", [0, 1000, len(IDS) - 128])
def test_a_long_run_of_zeros_is_found_wherever_it_lies(start):
    ids = IDS.copy()
    ids[start : start + 127] = 0
    assert not check_ids([ids]).problems
    ids[start + 127] = 0
    assert f"1, of up to 128 tokens. The first starts at token {start:,}" in only(check_ids([ids]))


def test_padding_is_a_warning_but_a_row_of_zeros_is_a_problem():
    rows = random_rows(5, 512)
    rows[1, 100:] = rows[3, :200] = 0
    findings = check(rows, row_length=512)
    assert findings == verify.Findings([], ["train: 2 rows seem to be padded with zeros."])
    rows[4] = 0
    assert "runs of zeros" in only(check(rows, row_length=512))


@pytest.mark.parametrize("indexed", [True, False])
@pytest.mark.parametrize("eos_id", [EOS, None])
def test_an_eos_added_twice_is_found_even_if_it_must_be_guessed(indexed, eos_id):
    problem = only(check([[*doc, EOS] for doc in DOCS], indexed, eos_id=eos_id))
    assert "doubled EOS (50256" in problem
    assert f"300 times in 300 documents, first at token {len(DOCS[0])}." in problem


def test_the_odd_empty_document_is_only_a_warning():
    findings = check_ids([*DOCS[:5], [EOS], *DOCS[5:]])
    assert (findings.problems, len(findings.warnings)) == ([], 1)


def test_an_absent_eos_is_found_with_and_without_an_index():
    bare = [doc[:-1] for doc in DOCS]
    assert "300 of 300 documents do not end with it" in only(check(bare))
    assert "never occurs" in only(check_ids(bare))
    assert "--eos-id" in check(bare, eos_id=None).warnings[0]


def test_a_build_from_text_must_end_every_document_with_its_eos():
    docs = [*DOCS[:7], [5, 6], *DOCS[7:]]
    assert "1 of 301 documents" in only(check(docs, made_from="text"))
    assert not check(docs).problems
    assert check(docs, made_from="copied") == verify.Findings()


def test_a_stretch_of_another_width_is_found():
    ids = np.concatenate([np.tile(IDS, 4), np.tile(IDS, 4).astype("<u4").view("<u2")])
    assert "look like uint32, not uint16" in only(check_ids([ids]))


def test_every_damaged_block_of_an_array_is_named(tmp_path):
    path = write_array(tmp_path / "a", random_rows(16, 64), (4, 32))
    (path / "1.0").unlink()
    (path / "3.1").write_bytes(b"cut")
    first, second = check_content(open_tokens(path), "other", "train").problems
    assert "1.0 is missing" in first
    assert "3.1 is damaged" in second


def test_a_document_that_lacks_the_stated_bos_is_found():
    docs = [[7, *doc[:-1]] for doc in documents(300)]

    def problems():
        tokens = ArrayTokens(flat(docs), list(map(len, docs)), dtype="<u2")
        return check_content(tokens, "text", "train", omits_eos=True, bos_id=7)

    assert problems() == verify.Findings()
    docs[200][0] = 8
    (problem,) = problems().problems
    assert f"1 documents do not begin with it, first at token {len(flat(docs[:200])):,}" in problem
