"""What the command line reads from files and standard input, and what it saves."""

import base64
import json

import pytest

from tests.support.command import new_task, received, run


def parts(*given):
    return f"parts {json.dumps(given)}"


def file(name, content=b"content", **more):
    return {"raw": base64.b64encode(content).decode(), "filename": name, **more}


def test_files_links_and_data_are_sent_with_their_types(url, tmp_path):
    (tmp_path / "résumé.pdf").write_bytes(b"\xff\x00\r\n")
    (tmp_path / "logs.tar.gz").write_bytes(b"")

    seen = received(
        url,
        *("-f", tmp_path / "résumé.pdf", "-f", tmp_path / "logs.tar.gz", "-f", "-"),
        *("--link", "https://example.com/a.png", "-d", f'{{"n": {2**70}}}', "-d", "null"),
        *("--metadata", '{"a": 1}', "--accept", "text/csv"),
        stdin=b"\x01",
    )

    assert seen["parts"] == [
        file("résumé.pdf", b"\xff\x00\r\n", mediaType="application/pdf"),
        file("logs.tar.gz", b"", mediaType="application/gzip"),
        {"raw": "AQ==", "mediaType": "application/octet-stream"},
        {"url": "https://example.com/a.png", "mediaType": "image/png"},
        {"data": {"n": 2**70}, "mediaType": "application/json"},
        {"data": None, "mediaType": "application/json"},
    ]
    assert (seen["metadata"], seen["accepts"]) == ({"a": 1}, ["text/csv"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_json_file_is_read_as_windows_saves_it(url, tmp_path, encoding):
    (tmp_path / "d.json").write_bytes('{\r\n"city": "Tromsø"}\r\n'.encode(encoding))
    assert received(url, "-d", f"@{tmp_path}/d.json")["parts"][0]["data"] == {"city": "Tromsø"}


@pytest.mark.parametrize(
    ("saved_as", "named"),
    [("utf-8", None), ("utf-8-sig", None), *[(e, e) for e in ("utf-16", "cp1252")]],
)
def test_standard_input_is_text_without_its_mark_and_last_line_end(url, saved_as, named):
    options = ["--encoding", named] if named else []
    seen = received(url, "-", *options, stdin="Tromsø\r\nOslo\r\n".encode(saved_as))
    assert seen["parts"] == [{"text": "Tromsø\nOslo"}]


def test_standard_input_is_read_unasked_only_if_there_is_nothing_else(url):
    assert run("send", url, stdin="piped\n").stdout == "piped\n"
    assert received(url, stdin="a loop's own input")["parts"] == []


@pytest.mark.parametrize(
    ("arguments", "stdin", "says"),
    [
        ([], b"", "empty"),
        ([], b"caf\xe9", "--encoding"),
        ([], "hi".encode("utf-16-le"), "--encoding"),
        (["--encoding", "klingon"], b"hi", "not a text encoding"),
        (["-", "-f", "-"], b"hi", "only once"),
        (["-f", "/no/such/file"], b"", "No such file"),
        (["-f", "/"], b"", "Is a directory"),
        (["-d", "order.json"], b"", "@FILE"),
        (["-d", "@-"], b'{"a": 1,\n}', "line"),
        (["-d", "NaN"], b"", "NaN"),
        (["hi", "--metadata", "[]"], b"", "object"),
        (["hi", "--task", ""], b"", "empty"),
        (["hi", "--timeout", "nan"], b"", "--timeout"),
        (["hi", "--trust-keys", "-"], b"[]", "JSON Web Key"),
        (["caf\udce9"], b"", "surrogate"),
        (["hi", "-H", "s3cret"], b"", "Name: value"),
        (["hi", "--token", "s3cret\nmore"], b"", "one line"),
    ],
)
def test_wrong_input_is_a_usage_error_that_names_its_cause(url, arguments, stdin, says):
    result = run("send", url, *arguments, stdin=stdin)
    assert (result.exit_code, result.stdout) == (2, "")
    assert says in result.stderr
    assert "s3cret" not in result.stderr


def test_data_and_links_are_printed_and_a_file_is_only_mentioned(url):
    result = run("send", url, parts({"text": "See"}, {"data": None}, {"url": "x:y"}, file("a.bin")))

    assert result.stdout == "See\nnull\nx:y\n"
    assert "a.bin (application/octet-stream, 7 bytes). Keep it with --save" in result.stderr


@pytest.mark.parametrize(
    ("name", "saved_as"),
    [
        ("Übersicht 報告.pdf", "Übersicht 報告.pdf"),
        ("../escape.txt", "escape.txt"),
        ("sub/folder.txt", "folder.txt"),
        ("..\\..\\escape.txt", "escape.txt"),
        (".bashrc", "bashrc"),
        ("-rf", "rf"),
        ("..", "file.png"),
        ("", "file.png"),
        ("NUL.txt", "_NUL.txt"),
        ("a\x00b\n\x1b\u202e.txt", "a_b___.txt"),
        ("é" * 500 + ".txt", "é" * 100 + ".txt"),
        ("a." + "b" * 500, "a." + "b" * 198),
    ],
    ids=lambda name: ascii(name[:12]),
)
def test_a_file_is_saved_inside_the_folder_under_a_harmless_name(url, tmp_path, name, saved_as):
    folder = tmp_path / "new" / "out"

    run("send", url, parts(file(name, mediaType="image/png")), "--save", folder)

    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [folder / saved_as]
    assert (folder / saved_as).read_bytes() == b"content"


def test_saving_overwrites_nothing_and_follows_no_link(url, tmp_path):
    (tmp_path / "a.txt").write_text("mine")
    (tmp_path / "a-2.txt").symlink_to(tmp_path / "target")
    task = new_task(url, parts(file("a.txt"), {"text": "x\r\x1b", "filename": "a.txt"}))

    run("get", url, task["id"], "--save", tmp_path, "--json")

    saved = {path.name: path.read_bytes() for path in tmp_path.iterdir() if path.exists()}
    assert saved == {"a.txt": b"mine", "a-3.txt": b"content", "a-4.txt": b"x\r\x1b"}


def test_a_file_sent_in_chunks_is_saved_as_one(url, tmp_path):
    run("send", url, "download", "--save", tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"big.bin": b"abc"}


def test_a_folder_that_cannot_be_made_fails_before_the_send(url, tmp_path):
    (tmp_path / "file").touch()
    result = run("send", url, "hi", "--context", "unsent", "--save", tmp_path / "file" / "out")
    assert (result.exit_code, run("list", url, "--context", "unsent").stdout) == (8, "")
