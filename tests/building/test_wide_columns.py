import json
import random

import tokenmill
from tests.support import views
from tokenmill.building import token_feeds
from tokenmill.tokens.open import open_corpus


def test_a_copy_ends_its_shards_before_their_columns_grow_large(build, tmp_path, monkeypatch):
    rng = random.Random(0)
    rows = [{"text": f"page {n}", "html": rng.randbytes(500).hex()} for n in range(200)]
    (file := tmp_path / "wide.jsonl").write_text("\n".join(map(json.dumps, rows)))
    data = build("data", file, keep="html", val_ratio=0)
    monkeypatch.setattr(token_feeds, "UNIT_COLUMN_BYTES", 30_000)
    copy = tokenmill.build(data, tmp_path / "copy")
    shards = open_corpus(copy).manifest.splits["train"]["default"].shards
    assert len(shards) > 3 and max(shard.column_bytes for shard in shards) < 30_000
    assert views.rows(copy) == views.rows(data)
