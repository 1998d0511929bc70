import datasets
import pytest

from tokenmill import TokenmillError
from tokenmill.hf import internals


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (datasets.DatasetBuilder, "_get_examples_iterable_for_split"),
        (datasets.iterable_dataset, "_BaseExamplesIterable"),
        (datasets.load, "dataset_module_factory"),
    ],
)
def test_a_missing_internal_is_named_with_the_tested_versions(monkeypatch, owner, name):
    monkeypatch.delattr(owner, name)
    with pytest.raises(TokenmillError, match=rf"has no datasets.*{name}.*3\.6 and 5\.2"):
        internals.check()
