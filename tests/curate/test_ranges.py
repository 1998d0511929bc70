import json
import random

import numpy as np
import pytest

from tests.support.array_tokens import ArrayTokens
from tokenmill import DataError, TokenmillError
from tokenmill.curate.ranges import read_ranges

TOKENS = ArrayTokens(np.zeros(500, "u2"))
CLEAN = (
    '{"_meta": {"note": "café"}}\n'
    '{"bin_byte_start": 120, "bin_byte_end": 140, "url": "x"}\n'
    '{"bin_byte_start": 20, "bin_byte_end": 60}\n'
    '{"bin_byte_start": 60, "bin_byte_end": 100}\n'
    '{"bin_byte_start": 24, "bin_byte_end": 28}\n'
    '{"bin_byte_start": 300, "bin_byte_end": 300}\n'
)


def read(tmp_path, content):
    path = tmp_path / "rangés [1].jsonl"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_ranges(str(path), TOKENS).tolist()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", " \n\n\t"),
        CLEAN.rstrip(),
        CLEAN.replace("bin_byte_start", " Bin_Byte_Start"),
        CLEAN.replace("120", "120.0").replace("140", '"140"').replace("100", "1e2"),
        CLEAN.replace(
            '"bin_byte_start": 120, "bin_byte_end": 140', '"token_start": 60, "token_end": 70'
        ),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_merged_ranges(tmp_path, content):
    assert read(tmp_path, content) == [[10, 50], [60, 70]]


def test_an_empty_file_has_no_ranges_and_is_pointed_out(tmp_path, caplog):
    assert read(tmp_path, "") == []
    assert "is empty" in caplog.text


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ('{"bin_byte_start": 3, "bin_byte_end": 8}', "cuts a uint16 token in two"),
        ('{"bin_byte_start": 2, "bin_byte_end": 7}', "cuts a uint16 token in two"),
        ('{"bin_byte_start": 8, "bin_byte_end": 2}', "ends before it starts"),
        ('{"bin_byte_start": -2, "bin_byte_end": 2}', "outside the data"),
        ('{"bin_byte_start": 2, "bin_byte_end": 1002}', "which has 1,000 bytes"),
        ('{"token_start": 2, "token_end": 1' + "0" * 30 + "}", "which has 500 tokens"),
        ('{"bin_bytes_start": 2, "bin_byte_end": 8}', "keys are: bin_bytes_start, bin_byte_end"),
        ("{}", "keys are: none"),
        ('{"bin_byte_start": 2.5, "bin_byte_end": 8}', "2.5, not a whole number"),
        ('{"bin_byte_start": false, "bin_byte_end": 8}', "false, not a whole number"),
        ('{"bin_byte_start": null, "bin_byte_end": NaN}', "null, not a whole number"),
        ('{"bin_byte_start": 2, "bin_byte_start": 4, "bin_byte_end": 8}', "given twice"),
        ('{"bin_byte_start": 2, "bin_byte_end": 8, "token_start": 2, "token_end": 8}', "disagree"),
        ('{"bin_byte_start": 2, "bin_byte_e', "not a JSON object"),
        ("[2, 8]", "not a JSON object"),
        ("[" * 100_000, "not a JSON object"),
    ],
    ids=lambda value: value[:50],
)
def test_a_row_that_is_not_understood_is_an_error_with_its_line(tmp_path, row, message):
    with pytest.raises(DataError, match=rf"\.jsonl, line 8: .*{message}"):
        read(tmp_path, f"{CLEAN}\n{row}\n")


def test_a_mutated_file_gives_the_ranges_it_spells_or_an_error(tmp_path):
    rng, accepted = random.Random(0), 0
    for _ in range(1500):
        content = bytearray(CLEAN.encode())
        at = rng.randrange(len(content))
        content[at : at + rng.randrange(3)] = rng.choice([rng.randbytes(1), b"", b"0", b"-", b"e9"])
        try:
            ranges = read(tmp_path, bytes(content))
        except TokenmillError:
            continue
        accepted += 1
        expected = np.zeros(1000, bool)
        for line in filter(bytes.strip, bytes(content).splitlines()):
            row = {key.strip().lower(): value for key, value in json.loads(line).items()}
            if "_meta" not in row:
                expected[int(row["bin_byte_start"]) : int(row["bin_byte_end"])] = True
        covered = [i for start, stop in ranges for i in range(2 * start, 2 * stop)]
        assert covered == np.flatnonzero(expected).tolist()
    assert 50 < accepted < 1000


def test_utf_16_without_a_mark_gives_the_same_ranges(tmp_path):
    assert read(tmp_path, CLEAN.encode("utf-16-le")) == read(tmp_path, CLEAN)


def test_another_encoding_is_refused_with_a_way_out_that_exists(tmp_path):
    with pytest.raises(DataError, match="save it as UTF-8") as raised:
        read(tmp_path, CLEAN.encode("cp1252"))
    assert "--encoding" not in str(raised.value)
