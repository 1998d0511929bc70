import pytest

from tests.support.documents import COMPRESSORS, read, skipping, small_batches, write
from tokenmill import DataError, NotFoundError, UsageError
from tokenmill.documents import Filter, ReadOptions, ReadReport, limits, read_lines

TEXT = " Café\n\nline\u2028two\0\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_file_is_one_document_kept_as_it_is_but_for_line_ends(tmp_path, encoding, end):
    assert read(write(tmp_path / "a.txt", TEXT.replace("\n", end).encode(encoding))) == [TEXT]


@pytest.mark.parametrize("ending", ["", "\n", "\n<|endoftext|>", "\n<|endoftext|>\n"])
def test_how_a_separated_file_ends_makes_no_difference(tmp_path, ending):
    text = "a <|endoftext|>\n\n<|endoftext|>\n<|endoftext|> \n b" + ending
    report = ReadReport()
    documents = read(write(tmp_path / "a.txt", text), report=report, separator="<|endoftext|>")
    assert (documents, report.empty) == (["a <|endoftext|>\n", " b"], 1)


def test_documents_can_be_lines_or_paragraphs(tmp_path):
    path = write(tmp_path / "a.txt", "a\nb\n\nc\n")
    assert read(path, separator="") == ["a\nb", "c"]
    assert read(path, separator=r"\n") == ["a", "b", "c"]


@pytest.mark.parametrize("separator", [None, "never there"])
def test_a_big_file_that_is_one_document_gets_a_hint(tmp_path, separator):
    report = ReadReport()
    write(tmp_path / "small.txt", "word\n")
    write(tmp_path / "big.txt", "word\n" * 300_000)
    assert len(read(tmp_path, report=report, separator=separator)) == 2
    (note,) = report.notes
    assert note.startswith("big.txt")
    assert "--separator" in note


@pytest.mark.parametrize("separator", [None, "--", "\n"])
@pytest.mark.parametrize("unit_bytes", [5, 1000])
def test_a_legacy_encoding_is_an_error_with_its_line_until_it_is_named(
    tmp_path, separator, unit_bytes
):
    path = write(tmp_path / "a.txt", "a\n--\nb\n--\nc\ncafé €\n--\nd".encode("cp1252"))
    with pytest.raises(DataError, match=r"(?s)a\.txt, line 6: .*--encoding"):
        read(path, unit_bytes, separator=separator)
    assert "café €" in "".join(read(path, unit_bytes, separator=separator, encoding="cp1252"))


def test_skipping_loses_only_the_document_that_does_not_decode(tmp_path):
    path = write(tmp_path / "a.txt", b"a\n--\nb\n\x81\n--\nc")
    for encoding in None, "cp1252":
        documents, (loss,) = skipping(path, separator="--", encoding=encoding)
        assert (documents, loss[:14]) == (["a", "c"], "a.txt, line 4:")


def test_utf16_that_is_cut_short_is_an_error(tmp_path):
    with pytest.raises(DataError, match="line 2"):
        read(write(tmp_path / "a.txt", "a\nbc".encode("utf-16")[:-1]))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_wide_text_is_read_with_or_without_its_mark(tmp_path, encoding):
    text, report = "plain ASCII, and 東京", ReadReport()
    assert read(write(tmp_path / "a.md", f"\ufeff{text}".encode(encoding))) == [text]
    assert read(write(tmp_path / "a.md", text.encode(encoding)), encoding=encoding) == [text]
    assert read(write(tmp_path / "a.txt", text.encode(encoding)), report=report) == [text]
    assert encoding.upper() in report.notes[0]


def test_a_byte_order_mark_overrides_the_named_encoding(tmp_path):
    assert read(write(tmp_path / "a.txt", "é".encode("utf-8-sig")), encoding="latin-1") == ["é"]


def test_a_file_past_the_limit_is_refused_from_its_size(tmp_path):
    with write(tmp_path / "a.txt", "words " * 1000).open("ab") as file:
        file.truncate(limits.DOCUMENT_BYTES + 1)
    report = ReadReport()
    with pytest.raises(DataError, match=r"(?s)1,073,741,824 bytes.*--separator"):
        read(tmp_path / "a.txt", report=report)
    assert report.position <= limits.BATCH_BYTES


@pytest.mark.parametrize("text", [b"x" * 5000, b"x\n" * 2500])
def test_a_document_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch, text):
    small_batches(monkeypatch, 64)
    monkeypatch.setattr(limits, "DOCUMENT_BYTES", 1000)
    with pytest.raises(DataError, match="over the limit"):
        read(write(tmp_path / "a.txt.gz", COMPRESSORS["gz"](text)))


@pytest.mark.parametrize("name", ["a.txt", "a.data", "a.log"])
@pytest.mark.parametrize(
    "text", ['{"text": "a"}\n{"text": "b"}\n', '[\n {"text": "a"},\n {"text": "b"}\n]']
)
def test_json_named_as_text_is_refused_until_a_flag_settles_it(tmp_path, name, text):
    path = write(tmp_path / name, text)
    with pytest.raises(DataError, match=r"(?s)holds JSON.*--text-field text.*--separator none"):
        read(path)
    assert read(path, text_field="text") == read(path, 9, text_field="text") == ["a", "b"]
    assert read(path, separator="none") == read(path, 9, separator="none") == [text]


@pytest.mark.parametrize(
    ("text", "separator"),
    [
        ("a\n<|endoftext|>\nb\n", "<|endoftext|>"),
        ("a\r\n</s>\r\nb\r\n</s>", "</s>"),
        ("a<|endoftext|>\nb<|endoftext|>\n", "inline:<|endoftext|>"),
        ("<|end_of_text|>a<|end_of_text|>b", "inline:<|end_of_text|>"),
    ],
)
def test_end_tokens_are_refused_with_the_separator_that_splits_at_them(tmp_path, text, separator):
    path = write(tmp_path / "a.txt", text)
    with pytest.raises(DataError) as caught:
        read(path)
    assert f"--separator '{separator}'" in str(caught.value)
    assert read(path, separator=separator) == ["a", "b"]
    assert read(path, separator="none") == [text.replace("\r", "")]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "GPT-2 ends a text with <|endoftext|>, its one special token."),
        ("a.txt", "Struck <s>out</s> and <s>out</s>\n"),
        ("a.txt", '{"name": "settings"}\nis what the file holds.'),
        ("a.py", 'EOS = """\n<|endoftext|>\n"""\n'),
        ("a.md", '{"text": "a"}\n{"text": "b"}\n'),
    ],
)
def test_prose_and_code_that_mention_markup_stay_whole(tmp_path, name, text):
    assert read(write(tmp_path / name, text)) == [text]


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_an_inline_separator_splits_alike_wherever_chunks_end(tmp_path, monkeypatch, size):
    small_batches(monkeypatch, size)
    path = write(tmp_path / "a.txt", b"a\nb|||c\n\n|||\nd||||||\n\ne\n|||f\n\xff|||g\n")
    documents, (loss,) = skipping(path, separator="inline:|||")
    assert (documents, loss[:14]) == (["a\nb", "c\n", "d", "\ne", "g"], "a.txt, line 9:")


def test_keeping_text_files_whole_leaves_unnamed_json_lines_as_rows(tmp_path):
    write(tmp_path / "a.txt", '{"text": "a"}')
    write(tmp_path / "part-00000", '{"text": "b"}\n{"text": "c"}\n')
    assert read(tmp_path, separator="none", text_field="text") == ['{"text": "a"}', "b", "c"]


def test_plain_text_cannot_be_filtered(tmp_path):
    with pytest.raises(UsageError, match="no fields"):
        read(write(tmp_path / "a.txt", "a"), filters=[Filter("x", "in", (1,))])


def test_read_lines_gives_every_line_without_its_end(tmp_path):
    path = write(tmp_path / "a", "a\r\n\rb\x0b\u2028c\n d ".encode("utf-16"))
    lines = [line for batch in read_lines(str(path)) for line in batch.to_pylist()]
    assert lines == ["a", "", "b\x0b\u2028c", " d "]
    with pytest.raises(DataError, match=r"line 2: .*\n.*are common\)\.$"):
        list(read_lines(str(write(path, b"a\n\xff"))))
    with pytest.raises(NotFoundError):
        next(read_lines(str(tmp_path / "absent")))


@pytest.mark.parametrize(
    "options",
    [
        {"encoding": "base64"},
        {"encoding": "no"},
        {"on_error": "x"},
        {"separator": "a\nb"},
        {"text_field": 1},
    ],
)
def test_a_wrong_option_is_refused_at_once(options):
    with pytest.raises(UsageError):
        ReadOptions(**options)


@pytest.mark.parametrize("end", ["", "\n<eos>\n"])
def test_a_token_that_is_only_inside_lines_is_refused_as_a_separator(tmp_path, end):
    path = write(tmp_path / "a.txt", f"One.<eos>Two.<eos>\nThree.{end}")
    with pytest.raises(DataError, match="--separator 'inline:<eos>'"):
        read(path, separator="<eos>")
    assert read(path, separator="inline:<eos>") == ["One.", "Two.", "Three."]
    path = write(tmp_path / "b.txt", "One <eos> more.\n<eos>\nTwo.")
    assert read(path, separator="<eos>") == ["One <eos> more.", "Two."]
    assert read(write(path, "a --- b"), separator="---") == ["a --- b"]
