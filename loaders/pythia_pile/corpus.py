"""Where Pythia's training data is: one Megatron `.bin` in parts, of samples in training order."""

from tokenmill.tokens.known_corpora import Published

SAMPLE_LENGTH = 2049  # 2,048 inputs, and the target of the last

CORPUS = Published(
    subsets={
        "standard": "hf://datasets/EleutherAI/pile-standard-pythia-preshuffled",
        "deduped": "hf://datasets/EleutherAI/pile-deduped-pythia-preshuffled",
    },
    tokenizer="EleutherAI/pythia-70m",
    eos_id=0,
    vocab_size=50_277,
    sample_length=SAMPLE_LENGTH,
)
open_data = CORPUS.open
