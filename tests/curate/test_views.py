"""A view stands wherever a dataset does."""

import json
import pickle
import shutil
import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokenmill
from tests.support import builds, chats, token_files, views
from tests.support.faults import disk_faults
from tests.support.kills import published
from tests.support.published import REPO, parquet_rows
from tests.support.streams import loaded, plain, saved_at
from tokenmill import DataError, NotFoundError, TokenmillError, TokenStream, UsageError
from tokenmill.stream.packing.packers import PACKINGS
from tokenmill.tokens.windows import Windows


@pytest.fixture
def view(base):
    return Path(tokenmill.select(base, base.parent / "view", where="score >= 2"))


@pytest.fixture(scope="module")
def bases(built, tmp_path_factory):
    """Text, text beside chat, and rows of one length."""
    folder = tmp_path_factory.mktemp("bases")
    chat = chats.build_mix(folder, weight={"chat": 2, "web": 1})[0]
    rows = tokenmill.build(Windows(tokenmill.open_tokens(chat), 512, "rows"), folder / "rows")
    return {"text": built, "chat": chat, "rows": rows}


@pytest.mark.parametrize("packing", PACKINGS)
@settings(max_examples=5)
@given(st.data())
def test_its_batches_are_its_copy_s_and_resume_on_other_world_sizes(bases, packing, data):
    base = bases["rows" if packing == "rows" else data.draw(st.sampled_from(["text", "chat"]))]
    period = data.draw(st.integers(2, 7))
    flags = {
        "where": f"hash(document) % {period} > 0 OR document < 2",
        "group_by": data.draw(st.sampled_from([None, "'g' || document % 2"])),
        "order_by": data.draw(st.sampled_from([None, "hash(document)"])),
        "repeat": data.draw(st.sampled_from([None, 1.5])),
        "concat_by": None
        if packing == "rows"
        else data.draw(st.sampled_from([None, "tokens % 90"])),
    }
    options = {
        "context_size": data.draw(st.sampled_from([8, 16, 31])),
        "batch_size": 4,
        "packing": packing,
        "shuffle": data.draw(st.sampled_from([True, False, "blocks"])),
        "boundaries": data.draw(st.booleans()),
    }
    with tempfile.TemporaryDirectory() as folder:
        view = tokenmill.select(base, f"{folder}/view", **flags)
        if packing == "best-fit" and tokenmill.open_tokens(view).mask is not None:
            options["overlong"] = "split"
        copy = tokenmill.build(view, f"{folder}/copy", shard_tokens=2000)
        ours, theirs = TokenStream(view, **options), TokenStream(copy, **options)
        steps = [*range(12), 1000]
        assert [plain(ours[step]) for step in steps] == [plain(theirs[step]) for step in steps]
        state = saved_at(ours, 7)
        ranks = [next(loaded(state, view, rank=r, world_size=2, **options)) for r in range(2)]
        assert np.vstack([r["targets"] for r in ranks]).tolist() == ours[7]["targets"].tolist()


@settings(max_examples=15)
@given(
    st.lists(st.tuples(st.sampled_from([0, 1, 5, 3000]), st.booleans()), max_size=150), st.data()
)
def test_any_read_of_it_gives_the_tokens_that_stay(lengths, data):
    lengths, edges = [(2, True), *lengths], np.cumsum([0, 2, *(size for size, _ in lengths)])
    docs = [np.arange(a, b) % 50_000 for a, b in pairwise(edges)]
    stay = [n for n, (_, stays) in enumerate(lengths) if stays]
    wanted, bounds = (
        np.concatenate([docs[n] for n in stay]),
        np.cumsum([0, *(len(docs[n]) for n in stay)]),
    )
    with tempfile.TemporaryDirectory() as folder:
        token_files.write_megatron(path := Path(folder, "a.bin"), docs)
        view = tokenmill.select(path, f"{folder}/view", where=f"document IN {stay}")
        tokens = pickle.loads(pickle.dumps(tokenmill.open_tokens(view)))
        assert tokens[:].tolist() == wanted.tolist()
        assert tokens.bounds(0, len(stay)).tolist() == bounds.tolist()
        size = data.draw(st.integers(1, len(wanted)))
        starts = data.draw(st.lists(st.integers(0, len(wanted) - size), min_size=1, max_size=5))
        tokens.gather(np.array(starts), out := np.empty((len(starts), size), tokens.dtype))
        assert out.tolist() == [wanted[start : start + size].tolist() for start in starts]
        found = [tokens.document_at(start) for start in starts]
        assert found == (bounds.searchsorted(starts, "right") - 1).tolist()
        assert [tokens.locate(start).offset % 50_000 for start in starts] == wanted[starts].tolist()


def test_a_state_belongs_to_one_selection(base, view):
    state = saved_at(TokenStream(view, 16, 4), 3)
    other = tokenmill.select(base, base.parent / "other", where="score >= 2.1")
    with pytest.raises(UsageError):
        loaded(state, other, 16, 4)


def test_it_has_its_base_s_tokenizer_weights_and_columns(base, view, tmp_path, load):
    rows = views.rows(view)
    assert tokenmill.inspect(view)["weights"] == {"code": 1, "web": 3}
    assert tokenmill.inspect(view)["columns"]["id"] == {"type": "string", "first": rows[0]["id"]}
    assert rows[0]["meta.url"] in tokenmill.show(view, document=0)
    (place, *_) = TokenStream(view, 16, 4).locate(0)
    mine = [row for row in rows if row["source"] == place.source]
    assert place.spans[0].columns["id"] == mine[place.spans[0].document]["id"]
    found = load("loaders/token_bin", "documents", data_dir=str(view), split="train", seed=1)
    assert {r["id"]: r["tokens"] for r in found} == {row["id"]: row["ids"] for row in rows}
    text = builds.write_jsonl(tmp_path / "more.jsonl", ["some text"])
    more = tokenmill.build(text, tmp_path / "more", view, val_ratio=0)
    assert tokenmill.open_tokens(more).info == tokenmill.open_tokens(base).info
    assert "bytes" in tokenmill.eval_batches(view, 16, 2)[0]


def test_build_export_and_push_write_it_out(view, tmp_path, hub):
    rows = views.rows(view)
    assert views.rows(tokenmill.build(view, tmp_path / "copy")) == rows
    tokenmill.export(view, "megatron", tmp_path / "web", source="web")
    assert views.ids(tmp_path / "web.bin") == [r["ids"] for r in rows if r["source"] == "web"]
    tokenmill.export(view, "parquet", tmp_path / "parquet")
    assert views.rows(tmp_path / "parquet") == rows
    pushed = tokenmill.push(view, REPO, "documents")
    assert views.rows(pushed.url) == rows and tokenmill.verify(pushed.url)
    found = parquet_rows(hub.files(REPO), "documents", "train")
    assert {row["id"]: row["score"] for row in found} == {row["id"]: row["score"] for row in rows}
    assert b"select --where 'score >= 2'" in hub.files(REPO)["README.md"]
    assert not tokenmill.push(view, REPO, "documents").added


def test_a_pushed_view_of_chat_keeps_its_mask_and_template(bases, tmp_path, hub):
    view = tokenmill.select(bases["chat"], tmp_path / "view", where="document % 3 = 1")
    wanted = [
        each
        for s in ("chat", "web")
        for each in chats.masked_documents(bases["chat"], source=s)[1::3]
    ]
    assert (
        chats.masked_documents(view)
        == chats.masked_documents(tokenmill.push(view, REPO).url)
        == wanted
    )
    assert hub.files(REPO)["chat_template.jinja"].decode() == chats.CHATML
    assert (
        tokenmill.verify(view)
        and 0 < tokenmill.inspect(view)["splits"]["train"]["sources"]["chat"]["target_share"] < 1
    )


def test_its_base_may_be_on_the_hub_and_stays_at_its_commit(base, view, tmp_path, hub):
    tokenmill.push(base, REPO)
    remote = tokenmill.select(f"hf://datasets/{REPO}", tmp_path / "remote", where="score >= 2")
    tokenmill.push(view, REPO)
    assert views.rows(remote) == views.rows(view)
    assert plain(TokenStream(remote, 16, 4)[5]) == plain(TokenStream(view, 16, 4)[5])


def test_it_moves_with_its_base_even_to_a_server(view, tmp_path, hub):
    wanted = views.ids(view)
    moved = view.parent.rename(tmp_path / "moved")
    (tmp_path / "link").symlink_to(moved / "view")
    assert views.ids(moved / "view") == views.ids(tmp_path / "link") == wanted
    assert views.ids(f"{hub.serve(published(moved))}/view") == wanted


def test_a_base_that_is_missing_or_changed_is_an_error(base, view, tok, tmp_path):
    shutil.rmtree(base)
    with pytest.raises(NotFoundError, match="its base, which is missing"):
        TokenStream(view)
    tokenmill.build(builds.write_jsonl(tmp_path / "a.jsonl", ["other"]), base, tok)
    with pytest.raises(DataError, match="its base, which has changed since"):
        tokenmill.open_tokens(view)


@pytest.mark.parametrize("name", ["view.rows", "view.sum", "removed.parquet", "manifest.json"])
def test_a_flipped_bit_fails_verify_and_stops_a_push(view, name, hub):
    data = bytearray((view / name).read_bytes())
    data[len(data) // 2] ^= 1
    (view / name).write_bytes(data)
    for command in (tokenmill.verify, lambda path: tokenmill.push(path, REPO)):
        with pytest.raises(DataError, match=name):
            command(view)


def test_verify_checks_the_shards_under_it(base, view):
    path = min(base.glob("train/web/*/*.bin"))
    path.write_bytes(path.read_bytes()[::-1])
    with pytest.raises(DataError, match=f"{path.name} fails its checksum"):
        tokenmill.verify(view)


def test_a_failure_at_any_step_leaves_the_old_view_the_new_one_or_none(base, view):
    def replace():
        return tokenmill.select(base, view, tokens=3000, overwrite=True)

    old, before = published(view), views.ids(view)
    with disk_faults() as clean:
        after = views.ids(replace())
    new = published(view)
    for nth in range(len(clean.calls)):
        for name, data in old.items():
            (view / name).write_bytes(data)
        with disk_faults(nth, stay=True), pytest.raises(TokenmillError):
            replace()
        try:
            assert views.ids(view) in (before, after)
        except DataError as error:
            assert "is incomplete" in str(error)
        replace()
        assert published(view) == new


def test_no_command_writes_over_a_view_s_base_or_another_s_files(base, view):
    for out, words in [(base, "also the input"), (base.parent, "is not a view")]:
        with pytest.raises(UsageError, match=words):
            tokenmill.select(base, out, tokens=100)
    for command, words in [
        (lambda: tokenmill.select(view, base, tokens=100), "is not a view"),
        (lambda: tokenmill.build(view, base, overwrite=True), "lies in the output"),
        (lambda: tokenmill.build(base, view, overwrite=True), "holds a view"),
        (lambda: tokenmill.export(view, "raw", base / "a.bin"), "lies in the input"),
    ]:
        with pytest.raises(UsageError, match=words):
            command()


def test_an_older_release_would_ask_for_an_upgrade(view):
    manifest = json.loads((view / "manifest.json").read_text())
    assert (manifest["format"], manifest["version"]) == ("tokenmill", 3)
    assert sorted(path.name for path in view.iterdir()) == [
        *("manifest.json", "removed.parquet", "view.rows", "view.sum")
    ]
