import errno
from pathlib import Path

import pytest

from dsv41sim import InputError, files
from dsv41sim.errors import unknown


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


def test_windows_text_reads_as_plain_text(path):
    path.write_bytes(b"\xef\xbb\xbfa: 1\r\nb: 2\r\n")
    assert files.read_text(path) == "a: 1\nb: 2\n"


@pytest.mark.parametrize(
    ("name", "cause"), [("absent", "No such file"), ("", "Is a directory"), ("a\0", "not a file name")]
)
def test_a_bad_path_is_named(tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        files.read_text(tmp_path / name)


def test_another_encoding_is_named(path):
    path.write_text("a: 1", encoding="utf-16")
    with pytest.raises(InputError, match="Save it as UTF-8"):
        files.read_yaml(path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        pytest.param(" \n", "is empty", id="empty"),
        pytest.param('{\n"a": 1,\n// b\n}', "Check line [23]", id="comment"),
        pytest.param("[" * 200_000, "nested too deeply", id="deep"),
        pytest.param("9" * 5000, "number too long", id="long number"),
        pytest.param(" " * files.MAX_DOCUMENT_BYTES + "1", "over the limit of 4 MB", id="large"),
    ],
)
def test_bad_json(path, text, cause):
    path.write_text(text)
    with pytest.raises(InputError, match=cause):
        files.read_json(path)


_LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        pytest.param("tp: 2\ngpu: b200\ntp: 4", "given twice. Check line 3: 'tp: 4'", id="repeated key"),
        pytest.param("a:\n\tb: 1", r"Check line 2: '\\tb: 1'", id="tab"),
        pytest.param("a: 1\nb:\xa02\nc: 3", r"Check line 2: 'b:\\xa02'", id="no-break space"),
        pytest.param("a:\xa01\nb: 2", r"Check line 1: 'a:\\xa01'", id="no-break space first"),
        pytest.param("a: !!python/name:os.getcwd", "not valid YAML", id="python tag"),
        pytest.param("a: 2026-13-45", "not valid YAML", id="date"),
        pytest.param("a: !!bool maybe", "not valid YAML", id="wrong tag"),
        pytest.param("a: \x01", "not valid YAML", id="control"),
        pytest.param("[" * 33 + "]" * 33, "32 levels", id="deep"),
        pytest.param("[" * 200_000, "32 levels|nesting", id="very deep"),
        pytest.param(_LAUGHS, "expands past", id="aliases"),
        pytest.param("&a [*a]", "expands past", id="cycle"),
    ],
)
def test_bad_yaml(text, cause):
    with pytest.raises(InputError, match=cause):
        files.parse_yaml(text, "file")


def test_yaml_may_merge_and_override():
    text = "a: &a {x: 1, y: 2}\nb: [&b {<<: *a, y: 3}]\nc: {<<: *b}"
    assert files.parse_yaml(text, "file")["c"] == {"x": 1, "y": 3}


def test_a_failed_write_leaves_the_old_file(path, monkeypatch):
    def disk_full(self, content):
        self.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    path.write_text("old")
    monkeypatch.setattr(Path, "write_bytes", disk_full)
    with pytest.raises(InputError, match="No space left"):
        files.write_text(path, "new")
    assert [(each.name, each.read_text()) for each in path.parent.iterdir()] == [("file", "old")]


def test_a_write_keeps_links_and_permissions(path):
    path.touch(0o600)
    link = path.with_name("link")
    link.symlink_to(path)
    files.write_text(link, "new")
    assert (link.is_symlink(), path.read_text(), path.stat().st_mode & 0o777) == (True, "new", 0o600)


@pytest.mark.parametrize("name", ["", "absent/file", "x" * 300], ids=["folder", "no folder", "long name"])
def test_an_unwritable_path_is_named(tmp_path, name):
    with pytest.raises(InputError, match="Cannot write"):
        files.write_text(tmp_path / name, "text")


def test_the_nearest_name_is_found_in_any_case():
    assert "Did you mean 'GiB'?" in str(unknown("unit", "GIb", ["gb", "GiB"]))
