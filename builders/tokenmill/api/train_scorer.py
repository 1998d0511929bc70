"""`tokenmill.train_scorer`."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import DTypeLike

from tokenmill.counts import Count, parse_count
from tokenmill.curate.annotating.examples import Examples, draw_examples
from tokenmill.curate.annotating.scorer import ScorerVocabulary
from tokenmill.curate.candidates import Candidates, Path
from tokenmill.curate.joining import Join
from tokenmill.curate.sql import document_sql
from tokenmill.errors import UsageError
from tokenmill.formats.agreement import refuse_mixed_tokenizers
from tokenmill.formats.manifest import MANIFEST
from tokenmill.output.landing import local_output
from tokenmill.report import printable
from tokenmill.tokens.vocabulary import tokenizer_of

TOKENS = 30_000_000


@dataclass(frozen=True)
class TrainedScorer:
    """A scorer's path, usable wherever a path is, with its quality on held-out examples."""

    path: str
    report: dict[str, Any]
    summary: str

    def __fspath__(self) -> str:
        return self.path

    def __str__(self) -> str:
        return self.summary


def train_scorer(
    path: Path | Sequence[Path] | None = None,
    out: Path | None = None,
    *,
    label: str | None = None,
    good: Path | Sequence[Path] | None = None,
    bad: Path | Sequence[Path] | None = None,
    join: Path | None = None,
    on: str | Sequence[str] | None = None,
    encoding: str | None = None,
    tokens: Count | None = None,
    tokenizer: Any = None,
    dtype: DTypeLike | None = None,
    eos_id: int | None = None,
    partial: bool = False,
) -> TrainedScorer:
    """Fit a linear model over ids for `annotate`, and write it to the folder `out`.

    It learns the SQL `label` of the training documents of `path`, where that is not null, or else
    to tell those of `good` from those of `bad`. It reads a sample of at most `tokens` (30M).
    """
    given = [bool(each) for each in (path, label, good, bad)]
    if given not in ([True, True, False, False], [False, False, True, True]):
        raise UsageError("Say what to learn: pass PATH with --label, or else --good with --bad.")
    joined = Join.given(join, on, encoding)
    if joined and not label:
        raise UsageError("--join brings in columns for --label. Pass that, or leave it out.")
    budget = TOKENS if tokens is None else parse_count(tokens, "--tokens")
    folder = _output(out)
    inputs = [Candidates.open(each, dtype, eos_id, partial) for each in (path, good, bad) if each]
    if len({each.corpus.location for each in inputs}) < len(inputs):
        raise UsageError("--good and --bad name the same data. Use --label to divide it.")
    named = zip(("--good", "--bad"), inputs, strict=False)
    refuse_mixed_tokenizers((flag, each.tokens.info) for flag, each in named)
    teller = next((each for each in inputs if each.corpus.tokenizer), inputs[0])
    vocabulary = ScorerVocabulary.of(
        tokenizer_of(teller.tokens, teller.corpus.tokenizer, tokenizer)
    )

    def drawn(candidates: Candidates, expression: str) -> Examples:
        with document_sql([candidates], joined, tokenizer) as sql:
            return draw_examples(sql, candidates, expression, budget // len(inputs))

    examples = drawn(inputs[0], label or "true")
    if not label:
        examples = examples.followed_by(drawn(inputs[1], "false"))

    from tokenmill.curate.annotating.fitting import fit_scorer  # it imports scikit-learn

    scorer, report = fit_scorer(examples, vocabulary, balanced=not label)
    scorer.save(folder, report)
    return TrainedScorer(folder, report, printable(_summary(folder, report, examples.is_sample)))


def _output(out: Path | None) -> str:
    if not isinstance(out, str | os.PathLike) or not os.fspath(out):
        raise UsageError("Say where to write the scorer: pass `out`, a folder.")
    folder = local_output(out)
    if os.path.isfile(folder) or os.path.exists(os.path.join(folder, MANIFEST)):
        raise UsageError(f"{folder} is a file or a dataset. Give the scorer a folder of its own.")
    return folder


def _summary(folder: str, report: dict[str, Any], is_sample: bool) -> str:
    lines = [
        f"Wrote the scorer {folder}, from {report['examples']:,} examples of "
        f"{report['tokens']:,} tokens."
    ]
    if is_sample:
        lines.append("Those are a sample of the labelled documents; --tokens sets its size.")
    if "auc" in report:
        quality = (
            f"AUC {report['auc']:.3f}, and {report['accuracy']:.1%} right at a score of 0.5. "
            f"{report['share_good']:.1%} of them are good."
        )
    else:
        quality = (
            f"rank correlation {report['spearman']:.3f}, and a root mean squared error of "
            f"{report['rmse']:.3g}. Their labels deviate by {report['label_deviation']:.3g}."
        )
    return "\n".join([*lines, f"On {report['held_out']:,} held-out examples: {quality}"])
