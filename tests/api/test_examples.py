import runpy
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from event_studies import ANIMALS, write_study
from studies import MNI, compute, make_axis, make_sphere, noise, write, write_dtseries, write_image, write_meshes

from bids_decode import read_states
from bids_decode.inputs.hcp import BLOCKS
from bids_decode.simulate import brain

QUICK = {"folds": 2, "nprocs": 1, "no_explanation": True}


@pytest.fixture(autouse=True)
def no_pages():
    with mock.patch("bids_decode.pipeline.levels.write_reports"):
        yield


def example(name):
    return runpy.run_path(Path(__file__).parents[2] / "examples" / f"{name}.py")["main"]


@pytest.fixture
def person(small_study):
    stem = small_study / "derivatives/fmriprep/sub-01/func/sub-01_task"
    images = [f"{stem}-{run}_{MNI}_desc-preproc_bold.nii.gz" for run in ("rest", "demo_run-1")]
    truth = read_states(small_study / "sub-01/func/sub-01_task-demo_run-1_events.tsv", n_frames=120, tr=1.5)
    return images, truth


@pytest.fixture(scope="module")
def hcp(tmp_path_factory):
    """Simulated, in the HCP's layout: each block drives one of four networks."""
    root, axis = tmp_path_factory.mktemp("hcp"), make_axis(80, subcortex=False)
    points = make_sphere(80)[0][10:]
    maps = brain.plant_maps(np.vstack([points - 35, points + 35]), 4, seed=0, n_blobs=1)
    for number in range(100000, 100005):
        rng = np.random.default_rng(number)
        for task in ("REST1", "SOCIAL", "WM"):
            run = f"{'r' if task == 'REST1' else 't'}fMRI_{task}_LR"
            folder, activity = root / f"{number}/MNINonLinear/Results/{run}", brain.draw_spontaneous(90, 4, 1.0, rng)
            blocks = dict(
                zip(
                    {"SOCIAL": ("mental", "rnd"), "WM": ("2bk_places", "0bk_body")}.get(task, ()), (5, 45), strict=False
                )
            )
            for block in BLOCKS.get(task, ()):
                write(folder / f"EVs/{block}.txt", f"{blocks[block]}\t25\t1\n" if block in blocks else "")
            activity += brain.evoke([(onset, 25, i) for i, onset in enumerate(blocks.values())], 6 * np.eye(4), 90, 1.0)
            write_dtseries(
                folder / f"{run}_Atlas_MSMAll.dtseries.nii",
                np.float32(activity @ maps + rng.normal(99, 0.3, (90, 140))),
                axis,
                1,
            )
            write_image(folder / f"{run}.nii.gz", noise(rng, (4, 4, 4, 90)))
    write(
        root / "participants.tsv",
        "participant_id\tPMAT24_A_CR\n" + "".join(f"{100000 + i}\t{10 + i}\n" for i in range(5)),
    )
    return root


def test_openneuro(small_study, tmp_path, capsys):
    example("openneuro")(small_study / "derivatives/fmriprep", tmp_path, decoder="linear", **QUICK)
    assert "demo: 0.6" in capsys.readouterr().out


def test_apply_model(small_results, person):
    images, truth = person
    assert (example("apply_model")(small_results, *images, "1.5") == truth).mean() > 0.6


def test_single_trials(tmp_path):
    study = write_study(tmp_path / "study", n_people=2)
    similarity = example("single_trials")(compute(study, tmp_path / "out", level="participant"))
    assert list(similarity.idxmax()) == list(similarity.index) == ANIMALS


def test_real_time(small_study, tmp_path, person):
    images, truth = person
    others = ("--participant-label", "02", "03", "04", "05", "06")
    model = compute(
        small_study, tmp_path, "--causal", "--decoder", "linear", "--folds", "2", "--no-explanation", *others
    )
    assert (np.array(example("real_time")(model, *images, "1.5")) == truth).mean() > 0.5


def test_the_lstm_paper(hcp, tmp_path):
    small = {"task": "SOCIAL", "n_networks": 4, "mesh": write_meshes(tmp_path, 80)}
    accuracies = example("paper_lstm")(hcp, tmp_path / "out", {"max_steps": 40, "hidden_size": 16}, **small, **QUICK)
    assert len(accuracies) == 4
    assert accuracies["forest on single frames"]["SOCIAL"] > 0.7


def test_the_attention_paper(hcp, tmp_path):
    tasks, trait = example("paper_attention")(hcp, tmp_path, max_epochs=1, **QUICK)
    assert (tasks["states"], tasks["n_blocks"]) == (["SOCIAL", "WM", "rest"], 10)
    assert (trait["training"], trait["n_observed"]) == ("fine-tuned", 5)
