"""A loss mask, from shards to whatever reads them."""

import numpy as np
import pyarrow.parquet as pq
import pytest

import tokenmill
from tests.support import chats
from tests.support.chats import masked_documents
from tests.support.published import REPO, parquet_rows
from tokenmill import TokenStream, UsageError
from tokenmill.tokens.windows import Windows


@pytest.fixture(scope="module")
def mix(tmp_path_factory):
    return chats.build_mix(tmp_path_factory.mktemp("chat"))


@pytest.fixture(scope="module")
def data(mix):
    return mix[0]


def labelled(documents):
    return [[i if m else -100 for i, m in zip(*each, strict=True)] for each in documents]


@pytest.mark.parametrize("boundaries", [False, True])
@pytest.mark.parametrize("packing", ["concat", "windows", "documents", "best-fit"])
def test_under_every_packing_a_target_is_ignored_just_where_the_mask_says(
    data, packing, boundaries
):
    options = {"packing": packing, "boundaries": boundaries, "ignore_index": -1}
    if packing in ("documents", "best-fit"):
        options["overlong"] = "split"
    plain = {name: tokenmill.open_tokens(data, source=name) for name in ("chat", "web")}
    stream, hidden = TokenStream(data, 32, 8, **options), 0
    for step in range(12):
        batch = stream[step]
        for place, inputs, targets in zip(
            stream.locate(step), batch["input_ids"], batch["targets"], strict=True
        ):
            tokens, ranges = plain[place.source], [slice(s.start, s.stop) for s in place.spans]
            ids = np.concatenate([tokens[each] for each in ranges]).astype(int)
            mask = [
                np.ones(r.stop - r.start) if tokens.mask is None else tokens.mask[r] for r in ranges
            ]
            wanted = np.where(np.concatenate(mask), ids, -1)
            hidden += (wanted < 0).sum()
            if boundaries or packing != "concat":
                wanted[np.cumsum([r.stop - r.start for r in ranges])[:-1]] = -1
            if packing == "windows":
                ids, wanted = np.append(tokens.eos_id, ids), np.append(0, wanted)
            assert inputs[: len(ids) - 1].tolist() == ids[:-1].tolist()
            assert targets.tolist() == [*wanted[1:], *[-1] * (33 - len(ids))]
    assert hidden > 100


def test_stored_rows_of_one_length_keep_their_mask(data, tmp_path):
    with pytest.raises(UsageError, match="--config documents"):
        tokenmill.build("loaders/token_bin", tmp_path / "rows", config="512", data_dir=data)
    chat = tokenmill.open_tokens(data, source="chat")
    tokenmill.build(Windows(chat, 512, "rows"), tmp_path / "rows", val_ratio=0)
    batch = TokenStream(tmp_path / "rows", 511, 1, packing="rows", shuffle=False)[1]
    wanted = np.where(chat.mask[513:1024], chat[513:1024].astype(int), -100)
    assert batch["targets"][0].tolist() == wanted.tolist()


def test_evaluation_of_concatenated_rows_gives_each_target_once(data):
    batches = list(tokenmill.eval_batches(data, 64, 4, "chat", packing="concat"))
    targets = np.concatenate([batch["targets"].ravel() for batch in batches])
    wanted = [i for row in labelled(masked_documents(data, "validation", "chat")) for i in row]
    assert targets[targets >= 0].tolist() == [i for i in wanted if i >= 0]
    assert all((batch["bytes"][batch["targets"] < 0] == 0).all() for batch in batches)


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("columns", ["hf", "default"])
def test_the_loader_gives_labels(data, load, columns, streaming):
    def rows(config, **more):
        options = {"split": "train", "columns": columns, "streaming": streaming} | more
        return list(load("loaders/token_bin", config, data_dir=str(data), **options))

    for source in ("chat", "web"):
        wanted = masked_documents(data, source=source)
        found = [row for row in rows("documents") if row["src"] == source]
        assert [row["input_ids"] for row in found] == [each for each, _ in wanted]
        assert [row["labels"] for row in found] == labelled(wanted)


@pytest.mark.parametrize(("context", "overlong"), [(512, None), (64, "truncate"), (64, "split")])
def test_a_loader_and_parquet_have_the_rows_of_a_stream(data, load, tmp_path, context, overlong):
    given = {"overlong": overlong} if overlong else {}
    options = {"data_dir": str(data), "split": "train", "context_size": context} | given
    rows = list(load("loaders/token_bin", streaming=True, **options))
    tokenmill.export(data, "parquet", tmp_path / "out", config=str(context), **given)
    files = sorted((tmp_path / "out").rglob(f"{context}/train*/*/*.parquet"))
    assert [row for file in files for row in pq.read_table(file).to_pylist()] == rows
    for source, rule in (("chat", given), ("web", {})):
        stream = TokenStream(
            data, context, 1, shuffle=False, epochs=1, source=source, boundaries=True, **rule
        )
        assert [row for row in rows if row["src"] == source] == [
            {
                "input_ids": batch["input_ids"][0].tolist(),
                "labels": [-100, *batch["targets"][0, :-1].tolist()],
                "position_ids": batch["position_ids"][0].tolist(),
                "src": source,
            }
            for batch in stream
        ]
    assert all(max(row["labels"]) >= 0 for row in rows)


def test_a_loader_refuses_long_conversations_and_an_overlong_that_does_nothing(data, load):
    with pytest.raises(UsageError, match=r"conversations in the source 'chat'.*overlong="):
        load("loaders/token_bin", data_dir=str(data), context_size=64)
    with pytest.raises(UsageError, match="overlong applies only"):
        load("loaders/token_bin", "documents", data_dir=str(data), overlong="drop")


def test_a_push_keeps_the_mask_for_tokenmill_and_for_stock_datasets(data, hub, tmp_path):
    pushed = tokenmill.push(data, REPO, "documents", columns="hf")
    rows = parquet_rows(hub.files(REPO), "documents", "train")
    wanted = masked_documents(data, source="chat")
    assert [row["labels"] for row in rows if row["src"] == "chat"] == labelled(wanted)
    local, remote = (
        TokenStream(each, 512, 2, cache_dir=tmp_path)[3] for each in (data, pushed.url)
    )
    assert remote["targets"].tolist() == local["targets"].tolist()
    assert b"loss mask" in hub.files(REPO)["README.md"]


def test_what_cannot_hold_a_mask_refuses_only_the_sources_that_have_one(data, tmp_path):
    tokenmill.export(data, "megatron", tmp_path / "web", source="web")
    with pytest.raises(tokenmill.UsageError, match="--drop-mask"):
        tokenmill.export(data, "megatron", tmp_path / "all")


def test_inspect_gives_the_share_of_targets(data, cli):
    masks = [m for _, mask in masked_documents(data, source="chat") for m in mask]
    sources = tokenmill.inspect(data)["splits"]["train"]["sources"]
    assert sources["chat"]["target_share"] == sum(masks) / len(masks)
    assert "target_share" not in sources["web"]
    assert f"{sum(masks) / len(masks):.1%}" in cli("inspect", data).stdout


def test_a_model_trained_on_a_packed_mix_has_the_losses_of_one_document_at_a_time(mix):
    torch = pytest.importorskip("torch")
    import transformers

    from tokenmill.stream.pytorch import TorchStream
    from tokenmill.stream.trainer import hf_inputs

    data, tokenizer = mix
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        initializer_range=0.3,
    )
    options = {"packing": "best-fit", "boundaries": True}
    places, batches = TokenStream(data, 512, 2, **options), TorchStream(data, 512, 2, **options)
    theirs = (chats.marked(tokenizer, messages) for messages in chats.conversations(120))
    by_ids = {tuple(ids): mask for ids, mask in theirs}
    sources, seen = (
        {name: tokenmill.open_tokens(data, source=name) for name in places.sources},
        set(),
    )

    def packed(model, step, batch):
        return model(**hf_inputs(batch, model=model)).loss

    def alone(model, step, batch):
        total = count = 0
        for place in places.locate(step):
            for span in place.spans:
                ids = sources[place.source].document(span.document).tolist()
                mask = by_ids[tuple(ids)] if place.source == "chat" else [1] * len(ids)
                labels = torch.tensor(labelled([(ids, mask)]))
                loss = model(torch.tensor([ids]), labels=labels).loss
                total, count = total + loss * sum(mask[1:]), count + sum(mask[1:])
                seen.add(place.source)
        return total / count

    steps = list(zip(range(4), batches, strict=False))
    losses = {packed: [], alone: []}
    for loss_of, found in losses.items():
        torch.manual_seed(0)
        model = transformers.LlamaForCausalLM(config)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
        for step, batch in steps:
            (loss := loss_of(model, step, batch)).backward()
            optimizer.step()
            optimizer.zero_grad()
            found.append(loss.item())
    assert losses[packed] == pytest.approx(losses[alone], abs=1e-4)
    assert seen == {"chat", "web"} and losses[packed][-1] < losses[packed][0]
