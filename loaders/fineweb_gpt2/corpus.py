"""Where the nanoGPT speedrun's shards are. Their llm.c headers state neither EOS nor vocabulary."""

from tokenmill.tokens.known_corpora import Published

CORPUS = Published(
    subsets={
        "10B": "hf://datasets/kjj0/fineweb10B-gpt2",
        "100B": "hf://datasets/kjj0/fineweb100B-gpt2",
        "edu-10B": "hf://datasets/kjj0/finewebedu10B-gpt2",
    },
    tokenizer="openai-community/gpt2",
    eos_id=50_256,
    vocab_size=50_257,
)
open_data = CORPUS.open
