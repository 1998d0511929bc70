"""Data whose ids are their own offsets, so that a batch shows where it was read."""

import json

import numpy as np

from tests.support.array_tokens import ArrayTokens
from tokenmill import TokenStream

EOS = 10**8
GROWING = {0: 2, 5: 4, 9: 8}  # a schedule of contexts


def counting(count, first=0, **info):
    return ArrayTokens(np.arange(first, first + count, dtype=np.int32), **info)


def documents(lengths, first=0):
    """The EOS is never among the ids, so bounds can only come from the index."""
    return counting(int(np.sum(lengths)), first, lengths=lengths, eos_id=EOS)


class _Masked(ArrayTokens):
    mask = None

    def identity(self):
        return f"{super().identity()} {self.mask.identity()}"


def conversations(lengths, is_target=None):
    """`documents` with a loss mask. By default every token is a target."""
    count = int(np.sum(lengths))
    tokens = _Masked(np.arange(count, dtype=np.int32), lengths=lengths, eos_id=EOS)
    tokens.mask = ArrayTokens(np.asarray(np.ones(count) if is_target is None else is_target, "u1"))
    return tokens


def three_sources():
    """The millions of an id tell its source."""
    return {"a": counting(801), "b": counting(403, 10**6), "c": counting(205, 2 * 10**6)}


def unspread(*arguments, **options):
    """A stream whose rows stay in the order of the mix within each step."""
    return TokenStream(*arguments, **{"spread_sources": False} | options)


def firsts(stream, steps):
    """The first input of every row of these steps."""
    return [int(first) for step in steps for first in stream[step]["input_ids"][:, 0]]


def plain(batch):
    return {name: array.tolist() for name, array in batch.items()}


def saved_at(stream, step):
    """The state at `step`, after a trip through JSON."""
    stream.seek(step)
    return json.loads(json.dumps(stream.state_dict()))


def write_counting(path, count):
    np.resize(np.arange(50_000, dtype="<u2"), count).tofile(path)
    return path


def targets(stream, steps):
    return [int(token) for step in steps for token in stream[step]["targets"].ravel()]


def loaded(state, *arguments, remix=False, **options):
    stream = TokenStream(*arguments, **options)
    stream.load_state_dict(state, remix)
    return stream
