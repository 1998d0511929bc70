import tokenmill
from tests.support.streams import EOS, documents, write_counting


def test_tokens_say_what_they_hold(tmp_path):
    bare = tokenmill.open_tokens(write_counting(tmp_path / "a.bin", 5000))
    assert repr(bare) == "<Tokens: 5,000 uint16 tokens>"
    assert "12 " in repr(documents([5, 7])) and f"2 documents, EOS {EOS}>" in repr(
        documents([5, 7])
    )


def test_a_stream_says_where_it_is():
    stream = tokenmill.TokenStream({n: documents([81]) for n in "abcdefg"}, 8, 2, epochs=1)
    stream.seek(3)
    assert repr(stream) == (
        "<TokenStream: step 3 of 35, 2 rows of 8 tokens, rank 0 of 1, "
        "sources 'a', 'b', 'c', 'd', 'e', and 2 more>"
    )
