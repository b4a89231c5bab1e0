import json
from pathlib import Path
from unittest import mock

import pytest
from studies import QUICK, compute, copy, decode, read_metrics, snapshot, write, write_tiny

OPTIONS = (*QUICK, "--features", "voxels")
MINE = b"my own work \xff"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    root = tmp_path_factory.mktemp("finished")
    write_tiny(root / "study")
    compute(root / "study", root / "out", *OPTIONS)
    return root


@pytest.fixture
def both(finished, tmp_path):
    return copy(finished / "study", tmp_path / "study"), copy(finished / "out", tmp_path / "out")


def contents(out):
    return {path.read_bytes() for path in out.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["group.html", "group/runs.tsv", "group/summary.json"])
def test_a_file_of_the_users_stops_the_call_before_any_work(finished, tmp_path, capsys, name):
    mine = write(tmp_path / name, MINE)
    decode(finished / "study", tmp_path, *OPTIONS, code=73)
    assert str(mine) in capsys.readouterr().err
    assert snapshot(tmp_path) == {name: MINE}


@pytest.mark.parametrize("name", ["group/task-x_desc-linear_states.tsv", "models/task-x_desc-linear/model.json"])
def test_a_file_of_the_users_at_any_other_path_stays_too(finished, tmp_path, name):
    mine = write(tmp_path / name, MINE)
    compute(finished / "study", tmp_path, *OPTIONS, code=73)
    assert mine.read_bytes() == MINE
    mine.unlink()
    assert read_metrics(compute(finished / "study", tmp_path, *OPTIONS)) == read_metrics(finished / "out")


@pytest.mark.parametrize("has_journal", [True, False])
def test_every_edited_result_is_kept_and_made_again(both, has_journal):
    study, out = both
    before = snapshot(out)
    edited = {name: content + MINE for name, content in before.items() if name != ".bidsignore"}
    for name, content in edited.items():
        write(out / name, content)
    if not has_journal:
        (out / "logs/written.txt").unlink(missing_ok=True)
    assert snapshot(compute(study, out, *OPTIONS)) == before
    assert contents(out) >= set(edited.values())


def test_additions_to_the_description_and_to_bidsignore_stay(both):
    study, out = both
    path = out / "dataset_description.json"
    mine = json.loads(path.read_text()) | {"Name": "Mine", "Authors": ["A. Author"], "SourceDatasets": [{"URL": "x"}]}
    mine["GeneratedBy"] += [{"Name": "Manual"}]
    mine["DatasetLinks"]["atlas"] = "../atlas"
    write(path, mine)
    ignored = write(out / ".bidsignore", b"# caf\xe9\n\nnotes\n\n")
    write(study / "dataset_description.json", {"Name": "x", "DatasetDOI": "doi:10.1234/x"})
    compute(study, out, *OPTIONS)
    assert json.loads(path.read_text()) == mine | {"SourceDatasets": [{"URL": "x"}, {"DOI": "doi:10.1234/x"}]}
    assert ignored.read_bytes().startswith(b"# caf\xe9\n\nnotes\n\n*.html\n")


def test_the_files_of_a_call_killed_before_their_record_are_known_as_ours(finished, tmp_path):
    replace = Path.replace

    def fail_at_record(source, target):
        if target.name.endswith("_metrics.json"):
            raise OSError
        return replace(source, target)

    with mock.patch.object(Path, "replace", fail_at_record):
        compute(finished / "study", tmp_path, *OPTIONS, "--lag", "0", code=74)
    assert list(tmp_path.glob("group/*_states.tsv"))
    assert read_metrics(compute(finished / "study", tmp_path, *OPTIONS)) == read_metrics(finished / "out")
    assert not (tmp_path / "logs/kept").exists()
