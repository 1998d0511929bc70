import pickle
from fractions import Fraction

import pytest

from tests.support.documents import mutations, write
from tokenmill import TokenmillError, UsageError
from tokenmill.documents import Filter, ReadOptions
from tokenmill.recipes import from_inputs, load_recipe, parse_filters, resolve

RECIPE = """\
seed = 7  # für alle
tokenizer = "gpt2"

[sources.web]
files = ["web/*.jsonl"]
weight = 0.1
text_field = "body"
holdout = "last"
filters = [{ field = "score", min = 1, max = 2.5 }, { field = "language", not_in = ["de"] }]

[sources.books]
files = "books"
weight = "1/3"
separator = ""
"""


def load(tmp_path, text):
    return load_recipe(write(tmp_path / "mix.toml", text))


def test_a_recipe_is_read_with_exact_weights(tmp_path):
    recipe = load(tmp_path, RECIPE)
    assert (recipe.name, recipe.seed, recipe.tokenizer) == ("mix", 7, "gpt2")
    assert recipe.weights == {"web": Fraction(1, 10), "books": Fraction(1, 3)}
    web, books = recipe.sources
    assert (web.options, books.options) == (ReadOptions("body"), ReadOptions(separator=""))
    assert web.filters == (
        Filter("score", "min", (1,)),
        Filter("score", "max", (2.5,)),
        Filter("language", "not_in", ("de",)),
    )
    assert pickle.loads(pickle.dumps(recipe)) == recipe


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_a_recipe_saved_by_any_editor_is_the_same(tmp_path, encoding, end):
    assert load(tmp_path, RECIPE.replace("\n", end).encode(encoding)) == load(tmp_path, RECIPE)


def test_a_tokenizer_beside_the_recipe_is_found_from_anywhere(tmp_path):
    (tmp_path / "gpt2").mkdir()
    assert load(tmp_path, RECIPE).tokenizer == str(tmp_path / "gpt2")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("weight = 0.1", "wieght = 0.1", r"'wieght' in \[sources.web\]. Did you mean 'weight'"),
        ("seed", "Seed", "'Seed' in the top level. Did you mean 'seed'"),
        ("[sources.web]", "[source.web]", "Did you mean 'sources'"),
        ("[sources.web]", '[sources."../web"]', "names a folder"),
        ("[sources.web]", "[sources.Books]", "would share a folder"),
        ("0.1", "-1", "weight of 'web' is -1"),
        ("0.1", "nan", "weight of 'web' is nan"),
        ("0.1", "true", r"weight in \[sources.web\] is True"),
        ("0.1", "0,1", "not valid TOML.*line 6"),
        ("7", "-7", "seed must be"),
        ('files = "books"', "", "needs `files` or `repo`"),
        ('files = "books"', "files = []", "must be a path or a glob"),
        ('files = "books"', 'repo = "books"', "OWNER/NAME"),
        ('separator = ""', 'revision = "v1"', "of a `repo`"),
        ('separator = ""', 'order = "random"', "'sorted' or 'shuffled'"),
        ('separator = ""', 'encoding = "klingon"', r"\[sources.books\].*klingon"),
        ("not_in", "notin", "Did you mean 'not_in'"),
        ('["de"]', '["de", 1]', "all must be strings"),
        ('field = "score", ', "", "needs `field`"),
        ('"gpt2"', "[" * 5000, "not valid TOML"),
        (RECIPE, "", "no source"),
    ],
    ids=lambda value: value[:20],
)
def test_a_slip_is_named(tmp_path, old, new, message):
    with pytest.raises(UsageError, match=rf"mix\.toml: .*{message}"):
        load(tmp_path, RECIPE.replace(old, new))


def test_a_recipe_that_is_absent_or_not_text_is_refused(tmp_path):
    with pytest.raises(UsageError, match="one of: gpt-u"):
        load_recipe("gpt-v")
    with pytest.raises(UsageError, match=r"line 1: .*Save the recipe as UTF-8"):
        load(tmp_path, RECIPE.encode("cp1252"))


def test_flags_go_on_top_of_a_recipe(tmp_path):
    recipe = load(tmp_path, RECIPE).with_options(
        {"web": "2"}, ReadOptions(on_error="skip"), ["web"]
    )
    assert recipe.weights == {"web": 2}
    assert recipe.sources[0].options == ReadOptions("body", on_error="skip")
    with pytest.raises(UsageError, match=r"no source 'wbe'\. The sources are: web"):
        recipe.with_options({"wbe": 1})


@pytest.mark.parametrize(
    ("weights", "message"), [({"a": 1}, "No weight is given for 'b'"), ({"a": 0, "b": 0}, "is 0")]
)
def test_weights_are_judged_before_any_file_is_looked_for(weights, message):
    with pytest.raises(UsageError, match=message):
        resolve(from_inputs([], {"a": "absent", "b": "absent"}).with_options(weights))


def test_a_mutated_recipe_resolves_or_raises_our_error(tmp_path):
    for name in "web/a.jsonl", "web/b.jsonl", "books/a.txt":
        write(tmp_path / name, "{}")
    resolved = 0
    for data in mutations(RECIPE.encode(), 600):
        if b'"/' in data:
            continue  # it would list the machine's root
        try:
            groups = resolve(load(tmp_path, data))
        except TokenmillError:
            continue
        resolved += 1
        assert all(file.url.startswith(str(tmp_path)) for group in groups for file in group.train)
    assert 30 < resolved < 400


def test_filters_are_written_as_tables_or_as_the_triples_that_datasets_takes():
    tables = [{"field": "score", "above": 2, "max": 4}, {"field": "lang", "not_in": ["de", "fr"]}]
    triples = [("score", ">", 2), ("score", "<=", 4), ("lang", "not in", ("de", "fr"))]
    assert parse_filters(tables) == parse_filters(triples) == parse_filters([triples])
    above, at_most, _ = parse_filters(triples)
    assert [n for n in range(6) if above.passes(n) and at_most.passes(n)] == [3, 4]
    for wrong in ("score > 2", [("score", "~", 2)], [triples, triples]):
        with pytest.raises(UsageError, match="filter"):
            parse_filters(wrong)
