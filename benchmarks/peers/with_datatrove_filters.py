"""datatrove's Gopher and FineWeb filters, with their defaults and a task for each file of a folder.

`verdicts FILE` prints, for each document, the reason that each filter gives or null.
`filter FOLDER OUT` only filters. `pipeline FOLDER OUT TOKENIZER ITEMS` goes on to remove duplicates
and the benchmark `ITEMS`, tokenises what is left, and reads a first batch.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
from datatrove.data import Document
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline import filters
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter


def rules():
    return [
        filters.GopherQualityFilter(),
        filters.GopherRepetitionFilter(),
        filters.FineWebQualityFilter(),
    ]


def verdicts(path):
    own = rules()
    for line in Path(path).read_text("utf-8").split("\n")[:-1]:
        results = [rule.filter(Document(json.loads(line)["text"], "")) for rule in own]
        print(json.dumps([None if result is True else result[1] for result in results]))


def run(stages, files, out):
    for number, (steps, tasks) in enumerate(stages):
        LocalPipelineExecutor(steps, tasks, min(tasks, files), f"{out}/logs-{number}").run()


def index_items(items, folder):
    """Write the hashes that `NGramsDecontIndexer` would, which needs all of lighteval to run."""
    from datatrove.pipeline.decont import NGramsDecontIndexer

    NGramsDecontIndexer._requires_dependencies = []
    indexer, hashes = NGramsDecontIndexer(folder), set()
    for item in map(json.loads, Path(items).read_text().splitlines()):
        hashes.update(indexer.compute_hashes(item["answer"], item["question"]))
    os.makedirs(folder)
    np.array(list(hashes), indexer.config.hash_config.np_descr).tofile(f"{folder}/a.index.hashes")


def pipeline(folder, out, tokenizer, items):
    from datatrove.pipeline.decont import NGramsDecontFilter
    from datatrove.pipeline.dedup import minhash
    from datatrove.pipeline.tokens import DocumentTokenizer

    files, config = len(os.listdir(folder)), minhash.MinhashConfig()
    good, signatures, buckets, gone, index, tokens = (
        f"{out}/{name}" for name in ("good", "signatures", "buckets", "gone", "index", "tokens")
    )
    index_items(items, index)
    filtering = [JsonlReader(folder), *rules(), JsonlWriter(good, compression=None)]
    tokenising = DocumentTokenizer(
        tokens, tokenizer_name_or_path=tokenizer, eos_token="<|endoftext|>", shuffle_documents=False
    )
    last = [JsonlReader(good), minhash.MinhashDedupFilter(gone), NGramsDecontFilter(index)]
    stages = [
        ([*filtering, minhash.MinhashDedupSignature(signatures, config)], files),
        ([minhash.MinhashDedupBuckets(signatures, buckets, config=config)], config.num_buckets),
        ([minhash.MinhashDedupCluster(buckets, gone, config)], 1),
        ([*last, tokenising], files),
    ]
    run(stages, files, out)
    shards = sorted(Path(tokens).glob("*.ds"))
    np.fromfile(shards[0], np.uint16, 8 * 1025).reshape(8, 1025)
    print(sum(shard.stat().st_size for shard in shards) // 2)


if __name__ == "__main__":
    action, *paths = sys.argv[1:]
    if action == "filter":
        files = len(os.listdir(paths[0]))
        run([([JsonlReader(paths[0]), *rules()], files)], files, paths[1])
    else:
        {"verdicts": verdicts, "pipeline": pipeline}[action](*paths)
