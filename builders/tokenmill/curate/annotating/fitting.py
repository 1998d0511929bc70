"""Fit a scorer with scikit-learn: logistic regression for two classes, and ridge for a number.

The examples are dealt into five folds, and copies stay together. Three folds are fitted with each
strength of penalty, and the fourth chooses among those. The fifth, which no choice has seen, then
measures a fit of the other four. The scorer that is saved is fitted on all five.
"""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, stats
from sklearn import metrics
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from threadpoolctl import threadpool_limits
from xxhash import xxh3_64_intdigest

from tokenmill.curate.annotating.examples import Examples
from tokenmill.curate.annotating.features import PAIRS
from tokenmill.curate.annotating.scorer import Scorer, ScorerVocabulary
from tokenmill.errors import DataError
from tokenmill.ragged import Offsets
from tokenmill.report import progress

_FOLDS, _CHOOSING, _HELD_OUT = 5, 3, 4
_LEAST = 10  # different documents, of each class if there are classes
_CLASS_PENALTIES, _NUMBER_PENALTIES = (1, 0.1, 0.01, 0.001), (10, 3, 1, 0.3, 0.1, 0.03)
_LEAST_HOLDERS = 2  # a feature that only one example has says nothing about any other


def fit_scorer(
    examples: Examples, vocabulary: ScorerVocabulary, balanced: bool
) -> tuple[Scorer, dict[str, Any]]:
    """Return the scorer and its report. If `balanced`, both classes weigh the same."""
    labels = examples.labels
    has_classes = bool(np.isin(labels, (0, 1)).all())
    folds = _folds(examples, has_classes)
    idf, used, matrix = _matrix(examples, vocabulary)
    penalties = _CLASS_PENALTIES if has_classes else _NUMBER_PENALTIES
    weights = np.ones(len(labels))
    if balanced:
        weights = np.where(labels, 0.5 / labels.mean(), 0.5 / (1 - labels.mean()))

    def fitted(penalty: float, rows: NDArray[np.bool_]) -> Any:
        model = Ridge(penalty, solver="sparse_cg")
        if has_classes:
            model = LogisticRegression(C=1 / penalty, max_iter=300, tol=1e-6)
        # The solvers make many small BLAS calls, and on a busy machine its threads spin for each.
        with threadpool_limits(1):
            model.fit(matrix if rows.all() else matrix[rows], labels[rows], weights[rows])
        advance(1)
        return model

    def predicted(model: Any, fold: int) -> Any:
        rows = matrix[folds == fold]
        return model.predict_proba(rows)[:, 1] if has_classes else model.predict(rows)

    def loss(penalty: float) -> float:
        guesses, rows = predicted(fitted(penalty, folds < _CHOOSING), _CHOOSING), folds == _CHOOSING
        measure = metrics.log_loss if has_classes else metrics.mean_squared_error
        return float(measure(labels[rows], guesses, sample_weight=weights[rows]))

    with progress("fitting", len(penalties) + 2, "fit") as advance, warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the held-out fold judges the fit
        best = min(penalties, key=loss)
        guesses = predicted(fitted(best, folds != _HELD_OUT), _HELD_OUT)
        model = fitted(best, folds >= 0)
    report = {"examples": len(labels), "tokens": len(examples.documents.values), "penalty": best}
    report |= _quality(labels[folds == _HELD_OUT], guesses, has_classes)
    bias = float(np.ravel(model.intercept_)[0])
    scorer = Scorer(vocabulary, idf, np.zeros_like(idf), bias, has_classes)
    scorer.weights[used] = model.coef_.ravel()
    return scorer, report


def _folds(examples: Examples, has_classes: bool) -> Offsets:
    """Deal the different documents out in the order of their labels, so each fold has its share."""
    documents, labels = examples.documents, examples.labels
    hashes = [xxh3_64_intdigest(documents.row(row).data) for row in range(len(documents))]
    _, firsts, back = np.unique(np.array(hashes, np.uint64), return_index=True, return_inverse=True)
    own = labels[firsts]
    if labels.min() == labels.max():
        raise DataError(
            f"All {len(labels):,} examples have the label {labels[0]:g}, so there is nothing to "
            "learn. Check --label, or take a larger sample with --tokens."
        )
    counts = [int(own.sum()), int((own == 0).sum())] if has_classes else [len(own)]
    if min(counts) < _LEAST:
        found = "{:,} good and {:,} bad".format(*counts) if has_classes else f"{len(own):,}"
        raise DataError(
            f"There are only {found} different examples. Give at least {_LEAST}"
            f"{' of each' if has_classes else ''}, or take a larger sample with --tokens."
        )
    folds = np.empty(len(own), np.int64)
    folds[np.argsort(own, kind="stable")] = np.arange(len(own)) % _FOLDS
    return folds[back]


def _matrix(
    examples: Examples, vocabulary: ScorerVocabulary
) -> tuple[NDArray[np.float32], Offsets, Any]:
    """Return every feature's IDF, the features that are worth a weight, and a matrix of those."""
    size, count = PAIRS + vocabulary.vocab_size, len(examples.labels)
    holders = np.zeros(size, np.int64)
    for batch in examples.documents.batches(1 << 22):
        indices = vocabulary.features(batch, np.ones(size, np.float32)).indices
        holders += np.bincount(indices, minlength=size)
    if not (used := np.flatnonzero(holders >= _LEAST_HOLDERS)).size:
        raise DataError("No two examples have a token in common. Give more, or longer ones.")
    idf = np.zeros(size, np.float32)
    idf[used] = 1 + np.log((1 + count) / (1 + holders[used]))
    parts = [
        sparse.csr_matrix(tuple(vocabulary.features(batch, idf)), (len(batch), size))[:, used]
        for batch in examples.documents.batches(1 << 22)
    ]
    return idf, used, sparse.vstack(parts, "csr")


def _quality(labels: Any, guesses: Any, has_classes: bool) -> dict[str, float]:
    if has_classes:
        return {
            "held_out": len(labels),
            "auc": float(metrics.roc_auc_score(labels, guesses)),
            "accuracy": float(metrics.accuracy_score(labels, guesses > 0.5)),
            "share_good": float(labels.mean()),
        }
    varies = np.ptp(labels) and np.ptp(guesses)
    return {
        "held_out": len(labels),
        "spearman": float(stats.spearmanr(labels, guesses).statistic) if varies else 0.0,
        "rmse": float(np.sqrt(metrics.mean_squared_error(labels, guesses))),
        "label_deviation": float(labels.std()),
    }
