"""Sources that are read as one give the batches that they give when each is read on its own."""

import pickle

import pytest

import tokenmill
from tests.support import chats
from tests.support.streams import plain
from tokenmill import TokenStream
from tokenmill.stream import joint_rows, reader
from tokenmill.tokens import view_table


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Several sources of text and of chat, as a view and as its copy, and a view of less."""
    folder = tmp_path_factory.mktemp("joint")
    base = chats.build_mix(folder)[0]
    view = tokenmill.select(base, folder / "view", group_by="source || document % 3")
    copy = tokenmill.build(view, folder / "copy", shard_tokens=2000)
    less = {
        name: tokenmill.select(each, folder / f"less-{name}", where="document % 4 > 0")
        for name, each in {"view": view, "copy": copy}.items()
    }
    return {"view": (view, less["view"]), "copy": (copy, less["copy"])}


OPTIONS = [
    {"packing": "concat", "boundaries": False},
    {"packing": "concat", "boundaries": True, "context_size": {0: 8, 30: 16}},
    {"packing": "best-fit", "overlong": "split", "shuffle": "blocks"},
    {"packing": "documents", "overlong": "split", "shuffle": False, "boundaries": False},
    {"overlong": "split", "rank": 1, "world_size": 3},
]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("kind", ["view", "copy", "view, not held"])
def test_joined_sources_give_the_batches_of_single_ones(data, monkeypatch, kind, options):
    if kind.endswith("not held"):
        monkeypatch.setattr(view_table, "_MOST_HELD", 0)
    (path, less), sets = data[kind[:4]], []
    steps = [*range(45), 3, 90, *range(100, 160, 3)]

    def batches(joinable):
        monkeypatch.setattr(reader, "joinable", joinable)
        given = {"context_size": 16, "batch_size": 6, "restrict": {40: less}} | options
        stream = TokenStream(path, **given)
        found = [plain(stream[step]) for step in steps]
        return [*found, plain(pickle.loads(pickle.dumps(stream))[7])]

    def watched(sources):
        sets.extend(found := joint_rows.joinable(sources))
        return found

    assert batches(watched) == batches(lambda sources: [[slot] for slot in sources])
    assert min(map(len, sets)) >= 3
