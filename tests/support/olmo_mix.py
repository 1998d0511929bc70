"""A stand-in for olmo-mix: compressed files in about its real numbers, sizes and shares.

Every document begins with the name of its part. A file's real bytes are a few MB at its start, and
the rest is zeros, which gzip readers take for padding.
"""

import gzip
import json
from collections import Counter

import numpy as np

import tokenmill
from tests.support.hub_repos import Content, Sparse

REPO = "allenai/olmo-mix-1124"
# The number of files of each part, and its billions of tokens.
PARTS = {
    "algebraic-stack": (16, 11.8),
    "arxiv": (20, 20.8),
    "dclm": (27_838, 3700),
    "open-web-math": (13, 12.2),
    "pes2o": (26, 58.6),
    "starcoder": (863, 83),
    "wiki": (2, 3.66),
}
SHARES = {name: size / sum(size for _, size in PARTS.values()) for name, (_, size) in PARTS.items()}


def documents(part, size, seed=0):
    """Make `size` bytes of JSON lines, which gzip shrinks to a third, as it does web text."""
    rng = np.random.default_rng(seed)
    words = np.array([rng.bytes(int(n)).hex() for n in rng.integers(1, 4, 400)])
    texts = (" ".join(rng.choice(words, 400)) for _ in range(size // 2000))
    return "".join(json.dumps({"text": f"{part} {text}"}) + "\n" for text in texts).encode()


def add_olmo_mix(hub, text_bytes, scale=1):
    """Add the repo with `1 / scale` of its files, each with `text_bytes` of documents.

    Returns the stored bytes for each byte of text.
    """
    files = {"README.md": "---\nconfigs:\n- config_name: default\n  data_files: data/*/*\n---\n"}
    for part, (count, billions) in PARTS.items():
        count, head = -(-count // scale), gzip.compress(documents(part, text_bytes), 1)
        content = Content(Sparse(int(billions * 1.5e9 / scale / count), {0: head}))
        files |= {f"data/{part}/{part}-{n:05}.json.gz": content for n in range(count)}
    hub.add(REPO, files)
    return len(head) / text_bytes


def tokens_by_part(folder, decode):
    """Count a build's training tokens by the first word of each document."""
    tokens, found = tokenmill.open_tokens(folder), Counter()
    for number in range(tokens.num_documents):
        ids = tokens.document(number)
        found[decode(ids[:20].tolist()).split()[0]] += len(ids)
    return found
