"""`--order-by`, `--concat-by` and `--repeat`, against the same steps in plain Python."""

from collections import Counter

import pytest

import tokenmill
from tests.support import views
from tokenmill.curate import arranging


@pytest.fixture(scope="module")
def rows(built):
    return views.rows(built)


@pytest.fixture
def select(built, tmp_path, monkeypatch):
    monkeypatch.setattr(arranging, "_ROWS", 64)
    return lambda name="view", path=built, **flags: tokenmill.select(path, tmp_path / name, **flags)


def test_documents_are_ordered_with_ties_as_they_were_and_nulls_last(select, rows):
    def place(row):
        return row["source"], row["score"] is None, -(row["score"] or 0), row["lang"]

    view = select(order_by="score DESC, lang")
    assert [row["id"] for row in views.rows(view)] == [row["id"] for row in sorted(rows, key=place)]
    assert views.ids(view) == [row["ids"] for row in sorted(rows, key=place)]


@pytest.mark.parametrize("split", ["train", "validation"])
def test_a_joined_document_is_its_parts_in_order_with_the_columns_they_agree_on(
    select, built, split
):
    groups = {}
    for row in sorted(views.rows(built, split), key=lambda row: (row["source"], row["id"])):
        key = row["id"] if row["lang"] == "fr" else (row["source"], row["lang"], row["tokens"] % 9)
        groups.setdefault(key, []).append(row)
    view = select(concat_by="nullif(lang, 'fr') || tokens % 9", order_by="id")
    found = views.rows(view, split)
    assert [row["ids"] for row in found] == [
        [token for part in parts for token in part["ids"]] for parts in groups.values()
    ]
    for row, parts in zip(found, groups.values(), strict=True):
        for name in ("id", "lang", "score", "about"):
            agreed = all(part[name] == parts[0][name] for part in parts)
            assert row[name] == (parts[0][name] if agreed else None)
    assert tokenmill.verify(view)


def test_removing_a_joined_document_lists_each_part(select, rows):
    view = select("less", select(concat_by="lang"), where="lang != 'de'")
    gone = [(r["source"], r["document"]) for r in views.removed(view) if r["split"] == "train"]
    assert sorted(gone) == [(r["source"], r["document"]) for r in rows if r["lang"] == "de"]


def test_find_and_show_name_each_part_s_own_columns(select, built):
    view = select(concat_by="lang", keep_validation=True)
    word = tokenmill.show(built, document=5, json=True)["text"].split()[1]
    theirs = Counter(hit.columns["id"] for hit in tokenmill.find(built, word))
    assert Counter(hit.columns["id"] for hit in tokenmill.find(view, word)) == theirs
    parts = [row["id"] for row in views.rows(built) if row["source"] == "code"]
    shown = tokenmill.show(view, document=0)
    assert sum(f'"{name}"' in shown for name in parts) > 30


def test_a_repeated_document_comes_that_often_and_never_twice_running(select, rows, built):
    view = select(repeat="CASE lang WHEN 'en' THEN 3 WHEN 'de' THEN 1 ELSE 0 END")
    names = [row["id"] for row in views.rows(view)]
    wanted = {row["id"]: {"en": 3, "de": 1}[row["lang"]] for row in rows if row["lang"] != "fr"}
    assert Counter(names) == wanted
    assert all(len(set(names[at : at + 10])) == 10 for at in range(len(names) - 10))
    assert len(views.removed(view)) == len(rows) - len(wanted)
    assert views.ids(view, "validation") == views.ids(built, "validation")


def test_a_fraction_is_drawn_by_the_seed(select, rows):
    first, again, other = (
        Counter(row["id"] for row in views.rows(select(f"v{n}", repeat=1.25, seed=seed)))
        for n, seed in enumerate([1, 1, 2])
    )
    assert first == again != other and set(first.values()) == {1, 2}
    assert first.total() / len(rows) == pytest.approx(1.25, abs=0.06)


def test_many_repeats_may_outgrow_the_base_and_be_selected_from(select, rows):
    view = select(repeat=20, concat_by="document // 2", order_by="document", keep_validation=True)
    assert sum(view.tokens.values()) == 20 * sum(row["tokens"] for row in rows) > 1 << 16
    again = select("again", view, where="document % 20 = 3")
    assert [t for ids in views.ids(again) for t in ids] == [t for r in rows for t in r["ids"]]


def test_a_key_of_several_parts_joins_only_documents_that_have_them_all(select, rows):
    groups = {}
    for row in rows:
        key = row["id"] if row["lang"] == "fr" else (row["source"], row["lang"], row["tokens"] % 3)
        groups.setdefault(key, []).extend(row["ids"])
    view = select(concat_by="nullif(lang, 'fr'), tokens % 3")
    assert views.ids(view) == list(groups.values())


def test_a_joined_file_s_column_may_stand_on_either_side(select, rows, tmp_path):
    (file := tmp_path / "ranks.csv").write_text("code,rank\nDE,1\n")
    view = select(join=file, on="upper(lang) = code", where="rank = 1", keep_validation=True)
    assert views.ids(view) == [row["ids"] for row in rows if row["lang"] == "de"]


@pytest.mark.parametrize(
    ("flags", "way_out"),
    [
        ({"order_by": "random()"}, r"Shuffle by a hash"),
        ({"where": "score > median(score)"}, r"OVER \(\)"),
        ({"group_by": "'.github'"}, r"none of \. \+ - first"),
    ],
)
def test_a_common_slip_is_told_its_own_way_out(select, flags, way_out):
    with pytest.raises(tokenmill.UsageError, match=way_out):
        select(**flags)
