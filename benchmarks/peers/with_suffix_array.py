"""Count the tokens in repeated runs with a suffix array and its LCP: `DATA WINDOW`."""

import sys

import numpy as np
from pydivsufsort import divsufsort, kasai

import tokenmill

tokens, window = tokenmill.open_tokens(sys.argv[1]), int(sys.argv[2])
ids = tokens[:]
suffixes = divsufsort(ids)
is_new = np.append(True, kasai(ids, suffixes)[:-1] < window)
firsts = np.minimum.reduceat(suffixes, np.flatnonzero(is_new))
later = np.zeros(len(ids), np.bool_)
later[suffixes[suffixes > firsts[np.cumsum(is_new, dtype=np.int32) - 1]]] = True
print(int(later.sum()))
