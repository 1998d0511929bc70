import pytest

import tokenmill
from tests.support import builds


@pytest.mark.parametrize(
    ("where", "share"),
    [("tokens > 9", "over 99.9%"), ("tokens < 9", "under 0.1%"), ("true", "100.0%")],
)
def test_a_summary_does_not_round_to_all_or_nothing(tmp_path, tok, where, share):
    builds.write_jsonl(tmp_path / "a.jsonl", ["a", "many words " * 5000])
    data = tokenmill.build(tmp_path / "a.jsonl", tmp_path / "data", tok, val_ratio=0)
    assert f"keeps {share} of" in str(tokenmill.select(data, tmp_path / "view", where=where))
