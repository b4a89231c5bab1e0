"""Variants share no file that depends on their options, and each can be shown."""

import json
import re
from unittest import mock

import nibabel as nib
import pandas as pd
import pytest
from studies import QUICK, compute, copy, decode, read_predictions, snapshot, write, write_tiny

import bids_decode
from bids_decode.errors import MissingInputError
from bids_decode.outputs import names
from bids_decode.pipeline import levels

VOXELS = (*QUICK, "--features", "voxels")
FIRST, SECOND = ("--variant", "first", "--dummy-scans", 2), ("--variant", "second", "--dummy-scans", 5)


def write_tables(root):
    derived = write_tiny(root)
    for image in derived.rglob("*_bold.nii.gz"):
        stem = image.name.partition("_space-")[0]
        values = nib.load(image).get_fdata()[:, 0, 0].T
        pd.DataFrame(values).add_prefix("p").to_csv(
            image.with_name(f"{stem}_seg-toy_timeseries.tsv"), sep="\t", index=False
        )
        write(image.with_name(f"{stem}_seg-toy_timeseries.json"), {"RepetitionTime": 2})
        image.unlink()


def show(out):
    """The variants that the group's page and a participant's page are of."""
    records = [json.loads((out / name).read_text()) for name in ("group/report.json", "sub-01/sub-01_report.json")]
    shown = [re.search(r"(?:desc-(\w+)_)?summary", record["Sources"][0])[1] for record in records]
    assert shown[0] == shown[1]
    return shown[0]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """Two variants, after participants' jobs that named none."""
    study = tmp_path_factory.mktemp("variants") / "study"
    write_tiny(study)
    compute(study, study.parent / "out", *VOXELS, level="participant")
    compute(study, study.parent / "out", *VOXELS, *FIRST)
    return study, compute(study, study.parent / "out", *VOXELS, *SECOND)


@pytest.fixture
def both(finished, tmp_path):
    return finished[0], copy(finished[1], tmp_path / "out")


@pytest.mark.parametrize("kind", ["parcels", "networks"])
def test_two_jobs_with_other_cleaning_run_side_by_side(kind, tmp_path, monkeypatch):
    study, out = tmp_path / "study", tmp_path / "out"
    write_tables(study) if kind == "parcels" else write_tiny(study)
    options = ("--decoder", "linear", "--folds", 2)
    prepare, waiting = levels.prepare_participants, [SECOND]

    def prepare_while_another_job_runs(*arguments):
        people = prepare(*arguments)
        if waiting:
            compute(study, out, *options, *waiting.pop())
        return people

    monkeypatch.setattr(levels, "prepare_participants", prepare_while_another_job_runs)
    together = read_predictions(compute(study, out, *options, *FIRST))
    assert not waiting
    for number, variant in enumerate([FIRST, SECOND]):
        alone = read_predictions(compute(study, tmp_path / str(number), *options, *variant))
        pd.testing.assert_frame_equal(together.loc[alone.index], alone)


def test_a_variant_changes_no_file_of_another_call(both):
    before = snapshot(compute(*both, *VOXELS))
    after = snapshot(compute(*both, *VOXELS, "--variant", "third", "--dummy-scans", 1, "--lag", 2))
    assert {name: after[name] for name in before} == before


def test_a_variant_of_some_people_leaves_the_shared_box(tmp_path):
    write_tiny(tmp_path / "study", people="123")
    call = (tmp_path / "study", tmp_path / "out", "--decoder", "attention4d", "--stop-after", "template")
    before = snapshot(compute(*call))
    assert before.items() <= snapshot(compute(*call, "--variant", "few", "--participant-label", 1, 2)).items()


def test_a_variant_reads_the_shared_signals_where_they_fit(both):
    compute(*both, *VOXELS, "--variant", "early", "--lag", 2)
    kinds = {path.name.partition(".")[0].rpartition("_")[2] for path in both[1].glob("[gst]*/**/*desc-Early*")}
    assert kinds == {"summary", "runs", "frames", "trials"}


def test_each_variant_can_be_shown(both):
    study, out = both
    assert "(first)" in (decode(study, out, "--reports-only", "--variant", "first") / "group.html").read_text()
    assert show(out) == "First"
    assert show(decode(study, out, "--reports-only")) == "Second"
    decode(study, out, "--reports-only", "--variant", "third", code=66)


def test_results_are_those_of_the_variant(both):
    study, out = both

    def count_masked(results):
        return results.predictions("x")["state"].isna().sum() / 2

    assert count_masked(bids_decode.Results(out, "first")) == 2
    assert count_masked(bids_decode.Results(out)) == 5
    options = {"decoder": "linear", "folds": 2, "no_explanation": True, "features": "voxels", "nprocs": 1}
    with mock.patch.object(levels, "write_reports"):
        plain = bids_decode.run(study, out, **options)
        third = bids_decode.run(study, out, variant="third", dummy_scans=3, **options)
    assert [count_masked(own) for own in (plain, third, bids_decode.Results(out))] == [0, 3, 0]
    with pytest.raises(MissingInputError):
        count_masked(bids_decode.Results(out, "fourth"))


def test_a_variant_whose_summaries_have_plain_names_is_found(tmp_path):
    """Version 0.1.0 named them so."""
    study, out = tmp_path / "study", tmp_path / "out"
    write_tiny(study)
    place = names.place_overview
    with mock.patch.object(names, "place_overview", lambda label, ending, variant=None: place(label, ending)):
        compute(study, out, *VOXELS, *FIRST)
    assert bids_decode.Results(out, "first").metrics["x"]["variant"] == "first"
    assert "(first)" in (decode(study, out, "--reports-only", "--variant", "first") / "group.html").read_text()
    decode(study, out, "--reports-only", "--variant", "second", code=66)
