"""Choosing rows, columns, runs and confounds without editing a dataset."""

import shlex

import pandas as pd
import pytest
from event_studies import ANIMALS, TRIALS, draw_events, write_study, write_table
from studies import QUICK, compute, copy, dry_run, read_metrics, read_predictions, read_tsv, write

from bids_decode.cli import main


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("events") / "study")


def read_rows(study):
    return pd.concat(map(read_tsv, sorted(study.glob("sub-*/func/*events.tsv"))))


def test_only_rows_that_match_every_rule_are_trials(study, tmp_path):
    out = compute(study, tmp_path, *TRIALS, "--select", "correct=1.0", "trial_type=*t,dog")
    expected = read_rows(study).query("correct == 1 and trial_type != 'bee'")
    assert read_predictions(out, trials=True)["onset"].tolist() == expected["onset"].tolist()
    assert read_metrics(out, "*trials")["balanced_accuracy"] > 0.6


@pytest.mark.parametrize("select", [(), ("--select", "correct=1")])
def test_rows_that_are_tested_never_train(study, tmp_path, select):
    swapped = copy(study, tmp_path / "study")
    for path in swapped.glob("sub-*/func/*events.tsv"):
        events = read_tsv(path)
        write_table(path, events.mask(events["side"] == "right", events.replace({"ant": "bee", "bee": "ant"})))
    options = (*QUICK, "--permutations", "99", *select, "--test-select", "side=right")
    first, second = (compute(own, tmp_path / name, *options) for name, own in {"a": study, "b": swapped}.items())
    metrics = read_metrics(first, "*trials")
    assert (metrics["n_trials"], metrics["permutation_p"]) == ((read_rows(study)["side"] == "right").sum(), 0.01)
    assert read_metrics(second, "*trials")["recall"]["ant"] < metrics["balanced_chance"] < metrics["recall"]["ant"]
    pd.testing.assert_frame_equal(*(read_predictions(own, trials=True).filter(like="p_") for own in (first, second)))


def test_a_pattern_that_does_not_carry_over_is_not_found(tmp_path):
    study = write_study(tmp_path / "study", plant=lambda events: events["trial_type"].where(events["side"] == "left"))
    out = compute(study, tmp_path / "out", *TRIALS, "--select", "side=left", "--test-select", "side=right")
    assert read_metrics(out, "*trials")["balanced_accuracy"] == pytest.approx(0.25, abs=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--select", "corect=1"], "it has onset, duration, trial_type, side, correct"),
        (["--select", "side=Left"], "The column has "),
        (["--select", "correct=1", "side=up"], "The column has "),
        (["--select", "trial_type=ant,bea"], "no row has trial_type=bea"),
        (["--select", "correct>0"], "COLUMN=PATTERN"),
        (["--test-select", "side=up"], "The column has "),
        (["--select", "correct=1", "--test-select", "side=*"], "never trained on"),
        (["--label-column", "side", "animal"], "no column 'animal'"),
        (["--exclude", "sub-3"], "sub-3, and no preprocessed run"),
        (["--exclude", "sub-03_run-3"], "no preprocessed run"),
        (["--exclude", "sub-03_rnu-2"], "names no participant or run"),
        (["--exclude", "sub-03_run2"], "names no participant or run"),
        (["--exclude", "sub-03_2"], "names no participant or run"),
        (["--exclude", "absent.txt"], "cannot be read"),
        (["--confound-columns", "csf"], "no confounds table"),
    ],
)
def test_slips_are_refused_with_their_cause(study, tmp_path, capsys, options, message):
    assert main([str(study), str(tmp_path), "group", "--dry-run", *options])
    assert message in capsys.readouterr().err


def test_several_columns_make_one_label_which_a_model_remembers(study, tmp_path):
    out = compute(study, tmp_path / "out", *TRIALS, "--label-column", "trial_type", "side")
    metrics = read_metrics(out, "*trials")
    assert metrics["states"] == [f"{animal}+{side}" for animal in ANIMALS for side in ("left", "right")]
    again = compute(study, tmp_path / "again", "--model", out, "--permutations", "0")
    assert read_metrics(again, "*trials")["recall"] == metrics["recall"]


def test_a_number_that_is_written_in_two_ways_makes_no_second_label(study, tmp_path, capsys):
    path = next(copy(study, tmp_path / "study").rglob("*events.tsv"))
    write_table(path, read_tsv(path).astype({"correct": float}))
    assert "'left+1.0'" in dry_run(capsys, tmp_path / "study", "--label-column", "side", "correct", code=65)[1]


def test_without_trial_type_the_message_gives_a_command_that_works(tmp_path, capsys):
    def draw(rng):
        return draw_events(rng).rename(columns={"trial_type": "animal class"}).assign(rt=rng.uniform(size=48))

    study = write_study(tmp_path / "my study", draw=draw, plant=lambda events: events["animal class"])
    compute(study, tmp_path / "out", "--dry-run", code=65)
    said = capsys.readouterr().err
    assert all(shown in said for shown in ("cat (12)", "--label-column side: "))
    assert "--label-column rt" not in said
    assert main(shlex.split(said.splitlines()[-1])[1:]) == 0
    assert "trials decoder, for ant, bee, cat, dog" in capsys.readouterr().err


def test_the_suggested_column_serves_every_task_or_names_its_own(tmp_path, capsys):
    both = write_study(tmp_path / "study", runs=["task-x", "task-y"])
    for path in both.rglob("*task-x_events.tsv"):
        events = read_tsv(path).rename(columns={"trial_type": "category"})
        write_table(path, events.assign(category_group=events["side"]))
    assert "call again with --task x --label-column category_group" in dry_run(capsys, both)[1]
    for path in both.rglob("*task-y_events.tsv"):
        write_table(path, read_tsv(path).rename(columns={"trial_type": "category"}))
    assert dry_run(capsys, both, code=65)[1].endswith("--label-column category\n")


def list_left_out(capsys, study, *options):
    names = {f"sub-0{person}_task-x_run-{run}" for person in range(1, 5) for run in (1, 2)}
    return sorted(name.replace("_task-x", "") for name in names - set(dry_run(capsys, study, *options)[0].index))


@pytest.mark.parametrize(
    "names",
    [
        ["sub-02", "sub-03_run-2"],
        ["02,sub-03_run-02"],
        ["sub-02/", "sub-03/func/sub-03_task-x_run-2_space-T1w_desc-preproc_bold.nii.gz"],
        ["sub-02", "sub-03_task-x_run-2_events.tsv"],
    ],
)
def test_people_and_runs_are_excluded_by_name(study, capsys, names):
    assert list_left_out(capsys, study, "--exclude", *names) == ["sub-02_run-1", "sub-02_run-2", "sub-03_run-2"]


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffsub-02\r\n\r\nsub-03_run-2  # moved\r\n",
        "sub-02, sub-03_run-2",
        'participant_id;run\n"sub-02";\n"sub-03";"run-2"\n',
        "participant_id\trun\nsub-02\tn/a\nsub-03\t2\n",
        'Runs that moved\n\nsubject,task,run,reason\n02,,,fell asleep\n03,x,02,"moved, as did sub-04"\n',
        "name\treason\nsub-02\tfell asleep\nsub-03_run-2\tmoved\n",
    ],
)
def test_people_and_runs_are_excluded_by_a_file(study, tmp_path, capsys, content):
    path = write(tmp_path / "sub-excluded.csv", content)
    assert list_left_out(capsys, study, "--exclude", path) == ["sub-02_run-1", "sub-02_run-2", "sub-03_run-2"]


@pytest.mark.parametrize(
    "content", ["sub-03\t02\n", "subject,run\n03,1\n,2\n", "participant_id\texclude\nsub-02\tyes\nsub-03\tno\n"]
)
def test_a_file_that_can_be_read_in_two_ways_is_refused(study, tmp_path, content):
    assert main(
        [str(study), str(tmp_path / "out"), "group", "--dry-run", "--exclude", str(write(tmp_path / "a.tsv", content))]
    )


def test_every_job_of_an_array_takes_the_same_exclusions(study, tmp_path):
    options = ("--exclude", "sub-02", "sub-03_run-2", *TRIALS)
    for label in ("01", "02", "03", "04"):
        compute(study, tmp_path, "--participant-label", label, *options, level="participant", code=18 * (label == "02"))
    assert len(list(tmp_path.rglob("*desc-trials_statmap.tsv"))) == 5
    assert read_metrics(compute(study, tmp_path, *options), "*trials")["n_runs"] == 5


def test_further_confounds_are_regressed_out_and_a_model_remembers_them(small_study, tmp_path, capsys):
    study, people = copy(small_study, tmp_path / "study"), ("--participant-label", "01", "02")
    for path in study.rglob("*task-demo*confounds_timeseries.tsv"):
        table = read_tsv(path)
        write_table(path, table.assign(pulse_1=table.index % 7, pulse_2=table.index % 5))
    options = (*TRIALS, *people, "--features", "voxels", "--no-explanation")
    out = compute(study, tmp_path / "out", *options, "--confound-columns", "pulse_*")
    signals = read_tsv(next(out.glob("sub-01/func/*run-1*_timeseries.tsv"))).dropna()
    assert signals.corrwith(pd.Series(signals.index % 5, signals.index)).abs().max() < 1e-3
    assert "pulse_*" in dry_run(capsys, small_study, "--model", out, code=65)[1]
    assert "no column 'pulse'" in dry_run(capsys, study, "--confound-columns", "pulse", code=65)[1]
