"""The stand-in is only worth testing against if the real clients accept it."""

import datasets
import pytest
from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import GatedRepoError, HfHubHTTPError


def test_the_real_client_lists_pages_and_downloads_old_revisions(hub):
    first = hub.add("org/d", {f"a/{i}.bin": b"old" for i in range(7)})
    hub.add("org/d", {"a/0.bin": b"new"})
    hub.page = 3
    api = HfApi()
    assert len(api.list_repo_files("org/d", repo_type="dataset", revision=first)) == 7
    assert hub.count("api") == 3
    for revision, expected in ((first, b"old"), ("main", b"new")):
        path = api.hf_hub_download("org/d", "a/0.bin", repo_type="dataset", revision=revision)
        with open(path, "rb") as file:
            assert file.read() == expected


def test_the_real_client_recognises_a_gated_repo(hub):
    hub.add("org/d", {"a.txt": "x"}, gated=True)
    with pytest.raises(GatedRepoError):
        HfApi(token=hub.stranger).hf_hub_download("org/d", "a.txt", repo_type="dataset")


@pytest.mark.parametrize("streaming", [False, True])
def test_stock_datasets_pushes_and_loads(hub, streaming):
    for rows in ([[0]], [[1, 2], [3, 4]]):
        datasets.Dataset.from_dict({"tokens": rows}).push_to_hub("org/d", "16k")
    loaded = datasets.load_dataset("org/d", "16k", split="train", streaming=streaming)
    assert [row["tokens"] for row in loaded] == rows


def test_a_commit_can_land_without_its_reply_and_limits_hold(hub):
    api = HfApi()
    api.create_repo("org/d", repo_type="dataset")
    api.create_repo("org/d", repo_type="dataset", exist_ok=True)

    def commit(*operations):
        api.create_commit("org/d", operations, commit_message="m", repo_type="dataset")

    hub.fail("lose-reply", "/commit/")
    with pytest.raises(Exception, match=r"(?i)disconnect"):
        commit(CommitOperationAdd("a.bin", b"ab"), CommitOperationDelete(".gitattributes"))
    assert hub.files("org/d") == {"a.bin": b"ab"}
    hub.limits.folder_entries = 2
    for count, complaint in ((101, "100 files"), (2, "2 entries")):
        with pytest.raises(HfHubHTTPError, match=complaint):
            commit(*(CommitOperationAdd(f"{i}.txt", b"x") for i in range(count)))
    assert hub.files("org/d") == {"a.bin": b"ab"}
