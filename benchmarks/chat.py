"""`build --messages` against `transformers`' ids and masks: `python -m benchmarks.chat [N]`.

The conversations are the corpus, cut into one to three rounds of a question of 300 characters and
an answer of 1,200. tokenmill gets a plain ChatML template, and `transformers` the same with
generation tags. N bounds the number of conversations.

It then builds one conversation of 10,000 turns and one of 40,000, to show that time is linear.
"""

import json
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import numpy as np

import tokenmill
from benchmarks.build import PEERS, build_command, remove
from benchmarks.corpus import ensure
from benchmarks.harness import DATA, at_least, at_most, compare, warm
from tokenmill.tokenizer import load_tokenizer

TOKENIZER = "HuggingFaceTB/SmolLM2-135M"
PLAIN = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
TAGGED = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.role == 'assistant' %}"
    "{% generation %}{{ m.content }}<|im_end|>{% endgeneration %}{{ '\\n' }}"
    "{% else %}{{ m.content }}<|im_end|>\n{% endif %}{% endfor %}"
)


def _rounds() -> Iterator[list[dict[str, str]]]:
    special = [t["content"] for t in json.loads(load_tokenizer(TOKENIZER).json)["added_tokens"]]
    with ensure("corpus.jsonl").open() as lines:
        for text in (json.loads(line)["text"] for line in lines):
            for at in range(0, len(text) - 1500, 1500):
                question, answer = text[at : at + 300].strip(), text[at + 300 : at + 1500].strip()
                # transformers would make an id of a special token that a message spells.
                if answer and not any(tag in question + answer for tag in special):
                    yield [
                        {"role": "user", "content": question},
                        {"role": "assistant", "content": answer},
                    ]


def _cpu_seconds(work: Path, turns: int) -> float:
    """Build one conversation in this process, so that start-up does not hide the growth."""
    rounds = islice(cycle(islice(_rounds(), 1000)), turns // 2)
    messages = [m | {"content": m["content"][:200]} for each in rounds for m in each]
    (source := work / f"{turns}.jsonl").write_text(json.dumps({"messages": messages}))
    options = {"messages": "messages", "chat_template": work / "plain.jinja", "val_ratio": 0}
    began = time.process_time()
    tokenmill.build(source, work / f"{turns}-turns", TOKENIZER, workers=1, **options)
    return time.process_time() - began


def main() -> None:
    most = int(sys.argv[1]) if sys.argv[1:] else sys.maxsize
    DATA.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=DATA) as folder:
        work, rounds, count = Path(folder), _rounds(), 0
        with (source := work / "chat.jsonl").open("w") as file:
            while count < most and (some := list(islice(rounds, 1 + count % 3))):
                messages, count = [message for each in some for message in each], count + 1
                print(json.dumps({"messages": messages}, ensure_ascii=False), file=file)
        (work / "plain.jinja").write_text(PLAIN)
        (work / "tagged.jinja").write_text(TAGGED)
        print(f"{count:,} conversations, {source.stat().st_size / 1e6:.0f} MB")
        ours, theirs = work / "tokenmill", work / "transformers"
        flags = ["--messages", "messages", "--chat-template", work / "plain.jinja"]
        peer = [PEERS / "with_chat_template.py", source, TOKENIZER, work / "tagged.jinja", theirs]
        runs = compare(
            {
                "tokenmill": [*build_command(source, TOKENIZER, ours), *flags],
                "transformers": [sys.executable, *peer],
            },
            {"tokenmill": 3, "transformers": 1},
            lambda name: (remove(work / name), warm(source)),
        )
        tokens = tokenmill.open_tokens(ours)
        if not np.array_equal(tokens[:], np.fromfile(theirs, np.uint16)):
            sys.exit("transformers and tokenmill gave different ids.")
        differing = np.count_nonzero(tokens.mask[:] != np.fromfile(f"{theirs}.mask", np.uint8))
        print(f"  The ids are equal. The masks differ at {differing:,} of {len(tokens):,} tokens.")
        _, short, long = (_cpu_seconds(work, turns) for turns in (2, 10_000, 40_000))
        print(
            f"  One conversation takes {short:.2f} s of CPU at 10,000 turns, {long:.2f} at 40,000."
        )
    at_most("40,000 turns against 10,000", long / short, 5, "x")
    at_least("chat against transformers", runs["transformers"].median / runs["tokenmill"].median, 8)


if __name__ == "__main__":
    main()
