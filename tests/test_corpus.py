import pytest

from tests.corpus import corpus_files


def test_every_pattern_must_find_a_file_that_holds_something(tmp_path, monkeypatch):
    monkeypatch.setenv("ULLAGE_CORPUS", str(tmp_path))
    (tmp_path / "full.jsonl").write_text("{}")
    (tmp_path / "empty.jsonl").touch()
    (tmp_path / "folder.jsonl").mkdir()
    assert [path.name for path in corpus_files("*.jsonl")] == ["full.jsonl"]
    for pattern in ("absent*", "empty*", "folder*"):
        with pytest.raises(FileNotFoundError):
            corpus_files("full*", pattern)
