"""The dry run refuses a target that the call would, with the same exit code and message."""

import numpy as np
import pytest
from studies import compute, dry_run
from target_studies import write_frame, write_people, write_rated

CASES = {
    "no such column": (
        "rated",
        "--target missing",
        65,
        "age, and those of the events are onset, duration, trial_type, rating",
    ),
    "a rating by frames": ("rated", "--target rating --decoder linear", 64, "only --decoder trials"),
    "a rating with covariates": ("rated", "--target rating --covariates age", 64, "predicted within them"),
    "a rating that never varies": ("rated", "--target duration", 65, "does not vary"),
    "two sources of conditions": ("rated", "--target liked --label-column trial_type", 64, "Drop --label-column"),
    "a trait by trials": ("rated", "--target age --decoder trials", 64, "another decoder"),
    "three groups by the LSTM": ("rest", "--target kind --decoder lstm", 64, "has 3 groups"),
    "groups of one": ("rest", "--target name", 65, "--target name"),
    "the target as covariate": ("rest", "--target age --covariates age", 65, "leave nothing"),
    "no such covariate": ("rest", "--target age --covariates height", 65, "height"),
    "covariates alone": ("rest", "--covariates age", 64, "needs a --target"),
    "a decoder for rest": ("rest", "--decoder forest", 64, "only rest runs"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("refusals")
    write_frame(write_rated(folder / "rated", "12") / "participants.tsv", {"participant_id": [1, 2], "age": [20, 30]})
    write_people(folder / "rest", {"age": range(9), "kind": list("abc") * 3, "name": list("abcdefghi")}, np.zeros(9))
    return folder


@pytest.mark.parametrize(("study", "options", "code", "message"), CASES.values(), ids=CASES)
def test_the_dry_run_refuses_what_the_call_would(folder, tmp_path, capsys, study, options, code, message):
    assert message in dry_run(capsys, folder / study, *options.split(), code=code)[1]
    compute(folder / study, tmp_path, *options.split(), code=code)
    assert message in capsys.readouterr().err
