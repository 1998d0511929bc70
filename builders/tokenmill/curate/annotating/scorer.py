"""A scorer: a linear model over `features.py`, kept as a folder of two arrays and some JSON."""

import io
import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill import storage
from tokenmill.curate.annotating.features import PAIRS, Features, features_of
from tokenmill.curate.candidates import Candidates
from tokenmill.errors import DataError, NotFoundError, UsageError
from tokenmill.output.guard import Inputs
from tokenmill.output.landing import Family, land_folder
from tokenmill.ragged import Ragged, arrow_numbers
from tokenmill.storage.checksums import digest
from tokenmill.storage.marker import refuse_incomplete
from tokenmill.tokenizer import TokenizerSpec
from tokenmill.tokenizer.decoding import body_ranges, check_ids
from tokenmill.tokens.vocabulary import tokenizer_of

SETTINGS, IDF, WEIGHTS = "scorer.json", "idf.npy", "weights.npy"

_FORMAT, _VERSION = "tokenmill-scorer", 1


@dataclass(frozen=True)
class ScorerVocabulary:
    """The facts that tie a scorer to its tokenizer."""

    name: str
    identity: str
    vocab_size: int
    eos_id: int
    bos_id: int | None

    @classmethod
    def of(cls, spec: TokenizerSpec) -> "ScorerVocabulary":
        return cls(spec.name, spec.identity, spec.vocab_size, spec.eos_id, spec.bos_id)

    def features(self, documents: Ragged, idf: NDArray[np.float32]) -> Features:
        """Give the features of `documents`, less their BOS and EOS."""
        check_ids(self, documents.values)
        bodies = body_ranges(documents.values, documents.offsets, self.eos_id, self.bos_id)
        return features_of(documents.values, *bodies, idf)


@dataclass(frozen=True, eq=False)
class Scorer:
    vocabulary: ScorerVocabulary
    idf: NDArray[np.float32]
    weights: NDArray[np.float32]
    bias: float
    gives_probability: bool  # if not, it gives an estimate of a numeric label

    def scores(self, documents: Ragged) -> NDArray[np.float32]:
        sums = self.vocabulary.features(documents, self.idf).times(self.weights) + self.bias
        scores = np.exp(-np.logaddexp(0, -sums)) if self.gives_probability else sums
        return np.asarray(scores, np.float32)

    def save(self, folder: str, report: dict[str, Any]) -> None:
        """Write the folder, in place of any scorer that is there."""
        files = {IDF: _as_npy(self.idf), WEIGHTS: _as_npy(self.weights)}
        settings = {
            "format": _FORMAT,
            "version": _VERSION,
            "tokenizer": asdict(self.vocabulary),
            "bias": self.bias,
            "gives_probability": self.gives_probability,
            "checksums": {name: digest(data) for name, data in files.items()},
            "report": report,
        }
        with land_folder(folder, Inputs(), _FILES) as stage:
            stage.write(SETTINGS, json.dumps(settings, indent=1).encode() + b"\n")
            for name, data in files.items():
                stage.write(name, data)

    @classmethod
    def load(cls, folder: str) -> "Scorer":
        shown = storage.shown(folder)
        refuse_incomplete(folder)
        if storage.stat(folder) or not storage.stat(storage.join(folder, SETTINGS)):
            raise NotFoundError(
                f"{shown} holds no {SETTINGS}. Name a folder that `tokenmill train-scorer` wrote."
            )
        try:
            settings = json.loads(storage.read_bytes(storage.join(folder, SETTINGS)))
            if (settings["format"], settings["version"]) != (_FORMAT, _VERSION):
                raise UsageError(f"{shown} is in a format that is too new. Upgrade tokenmill.")
            vocabulary, loaded = ScorerVocabulary(**settings["tokenizer"]), []
            for name in (IDF, WEIGHTS):
                data = storage.read_bytes(storage.join(folder, name))
                if digest(data) != settings["checksums"][name]:
                    raise ValueError(f"{name} does not match its checksum")
                loaded.append(array := np.load(io.BytesIO(data), allow_pickle=False))
                if array.shape != (PAIRS + vocabulary.vocab_size,) or array.dtype != np.float32:
                    raise ValueError(f"{name} does not have a float32 for each feature")
            bias, gives_probability = float(settings["bias"]), bool(settings["gives_probability"])
            return cls(vocabulary, loaded[0], loaded[1], bias, gives_probability)
        except UsageError:
            raise
        except (ValueError, LookupError, TypeError, NotFoundError) as error:
            raise DataError(
                f"The scorer {shown} is damaged ({error}). Copy it again, or train it again."
            ) from None


def _as_npy(array: NDArray[np.float32]) -> bytes:
    np.save(file := io.BytesIO(), array, allow_pickle=False)
    return file.getvalue()


def _own_files(folder: str) -> list[str]:
    path = os.path.join(folder, SETTINGS)
    is_ours = storage.stat(path) and _FORMAT.encode() in storage.read_bytes(path)
    return [SETTINGS, IDF, WEIGHTS] if is_ours else []


_FILES = Family("a scorer", fixed=(SETTINGS, IDF, WEIGHTS), recognise=_own_files)


@dataclass(frozen=True)
class Scores:
    """The `Measure` that gives a column for each of `scorers`, by its name."""

    scorers: dict[str, Scorer]

    @classmethod
    def for_data(cls, folders: Mapping[str, str], data: Candidates, tokenizer: Any) -> "Scores":
        """Load the scorers in `folders`. Refuse any that knows the ids of another tokenizer."""
        identity = data.tokens.info.tokenizer
        if identity is None or tokenizer is not None:
            identity = tokenizer_of(data.tokens, data.corpus.tokenizer, tokenizer).identity
        scorers = {name: Scorer.load(folder) for name, folder in folders.items()}
        for name, scorer in scorers.items():
            if scorer.vocabulary.identity != identity:
                raise UsageError(
                    f"The scorer {storage.shown(folders[name])} knows the ids of "
                    f"{scorer.vocabulary.name}, and this data was made with another tokenizer. "
                    "Build its examples with this data's tokenizer, and train it again."
                )
        return cls(scorers)

    @property
    def schema(self) -> pa.Schema:
        return pa.schema((name, pa.float32()) for name in self.scorers)

    @property
    def key(self) -> Any:
        return [
            [digest(one.idf.tobytes() + one.weights.tobytes()), one.bias, one.gives_probability]
            for one in self.scorers.values()
        ]

    def __call__(self, documents: Ragged) -> pa.Table:
        columns = [arrow_numbers(one.scores(documents)) for one in self.scorers.values()]
        return pa.Table.from_arrays(columns, schema=self.schema)
