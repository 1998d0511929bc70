"""The loader, built, checkpointed and collated by torchtitan's own code."""

import dataclasses
import importlib.util
import itertools
from types import SimpleNamespace

import pytest

from tests.support.streams import counting
from tokenmill import TokenStream, UsageError

pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(not importlib.util.find_spec("torchtitan"), reason="needs torchtitan"),
    pytest.mark.filterwarnings("ignore"),
]

DATA = counting(19 * 60, lengths=[5, 9, 2, 3] * 60, eos_id=1999, vocab_size=2000)


@pytest.fixture(scope="module")
def config():
    # torchtitan 0.4.0 is made for a nightly torch. Its expert-parallel code imports these two
    # names, which the torch that we test with lacks, and nothing that loads data uses them.
    from torch.distributed import pipelining

    for name in ("analyze_pipeline_activation_liveness", "PipelineStageInfo"):
        vars(pipelining).setdefault(name, object)
    from tokenmill.stream.torchtitan import StreamDataLoader

    return StreamDataLoader.Config(data=DATA, batch_tokens=64)


def build(config, rank=0, ranks=1, size=16, ids=2000, **changes):
    return dataclasses.replace(config, **changes).build(
        dp_world_size=ranks,
        dp_rank=rank,
        tokenizer=SimpleNamespace(get_vocab_size=lambda: ids),
        max_context_length=8,
        num_tokens_per_microbatch=size,
    )


def ids(loader, count=None):
    return [id for micro in itertools.islice(loader, count) for id in micro.input.tolist()]


def test_micro_batches_are_the_streams_step_in_torchtitans_form(config):
    options = {"packing": "documents"}
    batch = TokenStream(DATA, 8, 8, boundaries=True, **options)[0]
    micros = list(itertools.islice(build(config, options=options), 4))
    for ours, theirs in [
        (batch["input_ids"], "input"),
        (batch["targets"], "labels"),
        (batch["position_ids"], "positions"),
        (batch["document_ids"] < 0, "padding_mask"),
    ]:
        given = [micro.to_input_dict("cpu")[theirs].tolist() for micro in micros]
        assert given == ours.reshape(4, 16).tolist()
    assert sum(micro.loss_token_counts for micro in micros) == (batch["targets"] >= 0).sum() < 64


def test_a_distributed_checkpoint_resumes_on_other_ranks_through_growth_and_a_skip(
    config, tmp_path
):
    import torch.distributed.checkpoint as dcp

    changes = {"options": {"context_size": {0: 4, 3: 8}}, "skips": {2: 1}}
    stream = TokenStream(DATA, {0: 4, 3: 8}, batch_tokens=64, boundaries=True)
    stream.skip(1, at=2)
    for step, (ranks, size) in enumerate([(1, 16), (2, 32), (4, 8), (2, 16), (1, 64)]):
        seen = []
        for rank in range(ranks):
            loader = build(config, rank, ranks, size, **changes)
            if step:
                dcp.load({"dataloader": loader}, checkpoint_id=tmp_path / str(step))
            seen += ids(loader, 64 // ranks // size)
        assert seen == stream[step]["input_ids"].ravel().tolist()
        dcp.save({"dataloader": loader}, checkpoint_id=tmp_path / str(step + 1))


def test_a_state_from_within_a_step_resumes_only_as_it_was_cut(config):
    first, second = build(config), build(config)
    seen = ids(first, 6)
    second.load_state_dict(first.state_dict())
    assert seen + ids(second, 5) == ids(build(config), 11)
    with pytest.raises(UsageError, match="within a step"):
        build(config, ranks=2).load_state_dict(first.state_dict())


def test_without_repeat_all_ranks_end_together(config):
    ranks = [ids(build(config, rank, 2, repeat=False)) for rank in (0, 1)]
    assert len(ranks[0]) == len(ranks[1]) == len(DATA) // 64 * 32
    assert len({*ranks[0], *ranks[1]}) == 2 * len(ranks[0])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"batch_tokens": 24}, "num_tokens_per_train_step"),
        ({"options": {"context_size": 16}}, "max_context_length"),
        ({"options": {"batch_size": 8}}, "torchtitan decides"),
        ({"ids": 1000}, "hf_assets_path"),
        ({"max_num_documents": 2}, "max_num_documents"),
    ],
)
def test_what_torchtitan_could_not_train_on_is_refused(config, changes, message):
    with pytest.raises(UsageError, match=message):
        ids(build(config, **changes), 1)
