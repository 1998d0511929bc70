"""fastText with pairs of words, as DCLM runs it. It gets a process for each file of a folder.

`tune FOLD...` takes JSONL files of `text` and `good`. It chooses settings on a fifth of each
`FOLD.train`, fits them to all of it, and prints the scores of `FOLD.test` as a line of JSON.
`train FILE MODEL` saves a model, and `score MODEL FOLDER` scores every document.
"""

import json
import multiprocessing
import re
import sys
import tempfile
from itertools import product
from pathlib import Path

import fasttext
import numpy as np

GRID = [
    {"epoch": epoch, "lr": rate, "wordNgrams": words}
    for epoch, rate, words in product((10, 25, 50), (0.3, 1.0), (1, 2))
]


def read(path):
    with open(path, encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def tidy(text):
    """Lower the case and set punctuation apart, as fastText's tutorial does."""
    return " ".join(re.findall(r"\w+|[^\w\s]", text.lower()))


def fit(rows, **settings):
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        for row in rows:
            print(f"__label__{int(row['good'])}", *row["text"].split(), file=file)
        file.flush()
        return fasttext.train_supervised(file.name, verbose=0, **settings)


def scores(model, texts):
    labels, chances = model.predict([text.replace("\n", " ") for text in texts])
    pairs = zip(labels, chances, strict=True)
    return [float(p[0] if label[0] == "__label__1" else 1 - p[0]) for label, p in pairs]


def auc(model, rows):
    found = np.array(scores(model, [row["text"] for row in rows]))
    good = np.array([row["good"] for row in rows])
    return (1 + np.sign(found[good, None] - found[~good]).mean()) / 2


def tune(fold):
    train, test = (
        [row | {"text": tidy(row["text"])} for row in read(f"{fold}.{part}")]
        for part in ("train", "test")
    )
    # These sets are too small to need more, and one thread makes the result repeatable.
    fixed = {"dim": 16, "bucket": 500_000, "thread": 1}
    rest = [row for number, row in enumerate(train) if number % 5]
    best = max(GRID, key=lambda each: auc(fit(rest, **each, **fixed), train[::5]))
    found = scores(fit(train, **best, **fixed), [row["text"] for row in test])
    print(json.dumps({"settings": best, "scores": found}))


def score_file(path):
    with open(path, encoding="utf-8") as lines:
        return [scores(MODEL, [json.loads(line)["text"]])[0] for line in lines]


if __name__ == "__main__":
    action, *paths = sys.argv[1:]
    if action == "tune":
        for fold in paths:
            tune(fold)
    elif action == "train":
        fit(read(paths[0]), wordNgrams=2, epoch=1).save_model(paths[1])
    else:
        MODEL, files = fasttext.load_model(paths[0]), sorted(Path(paths[1]).iterdir())
        with multiprocessing.get_context("fork").Pool(len(files)) as pool:  # they share the model
            print(sum(map(len, pool.map(score_file, files))))
