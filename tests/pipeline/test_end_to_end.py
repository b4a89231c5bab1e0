import json
import re
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from nilearn.maskers import NiftiLabelsMasker
from scipy.optimize import linear_sum_assignment
from studies import (
    EVENTS,
    MNI,
    QUICK,
    compute,
    copy,
    read_metrics,
    read_predictions,
    read_tsv,
    snapshot,
    validate,
    write,
    write_image,
    write_meshes,
    write_surface_study,
    write_tiny,
)

from bids_decode.simulate.study import simulate_study


def match(truth, found):
    r = np.corrcoef(truth, found)[: len(truth), len(truth) :]
    order = linear_sum_assignment(-r)[1]
    return order, r[np.arange(len(truth)), order]


def read_maps(path, design):
    return nib.load(path).get_fdata()[design.grid.mask].T


def test_the_outputs_are_those_of_the_contract(small_results):
    names = {re.sub(r"(sub|run|fold)-\d+", r"\1-N", name) for name in snapshot(small_results)}
    run, group, model = (
        "sub-N/func/sub-N_task-demo_run-N",
        "group/task-demo_desc-linear",
        "models/task-demo_desc-linear",
    )
    assert names >= {
        *(".bidsignore", "dataset_description.json", f"{group}_metrics.json", f"{group}_confusion.tsv"),
        "tpl-MNI152NLin2009cAsym/func/tpl-MNI152NLin2009cAsym_task-rest_atlas-networks_probseg.nii.gz",
        f"sub-N/func/sub-N_task-rest_{MNI}_seg-networks_probseg.nii.gz",
        *(f"{run}_seg-networks_timeseries.tsv", f"{run}_desc-linear_predictions.tsv"),
        *(
            f"{model}/{name}"
            for name in ("model.json", "weights.safetensors", "template.safetensors", "fold-N/model.json")
        ),
    }
    validate(small_results)


def test_every_data_file_has_sources_that_exist(small_results):
    description = json.loads((small_results / "dataset_description.json").read_text())
    roots = {"": small_results} | {name: small_results / link for name, link in description["DatasetLinks"].items()}
    assert description["GeneratedBy"][0]["Name"] == "bids_decode"
    assert "simulated" in description["Name"]
    for path in [*small_results.rglob("*.tsv"), *small_results.rglob("*.nii.gz")]:
        about = json.loads(path.with_name(path.name.partition(".")[0] + ".json").read_text())
        assert about["Sources"]
        assert all((roots[uri.split(":")[1]] / uri.split(":")[2]).is_file() for uri in about["Sources"])
        if "probseg" in path.name:
            assert len(about["LabelMap"]) == nib.load(path).shape[3]


def test_metrics_follow_from_the_predictions(small_results, small_study):
    table, metrics = read_predictions(small_results), read_metrics(small_results)
    assert list(table) == ["onset", "state", "predicted", "fold", *(f"p_{s}" for s in metrics["states"])]
    assert len(table) == 6 * 2 * 120
    np.testing.assert_allclose(table.filter(like="p_").sum(axis=1), 1, atol=1e-4)
    scored = table.dropna(subset="state")
    hits = scored["state"] == scored["predicted"]
    assert metrics["accuracy"] == pytest.approx(hits.mean())
    assert metrics["balanced_accuracy"] == pytest.approx(hits.groupby(scored["state"]).mean().mean())
    assert metrics["chance"] == pytest.approx(scored["state"].value_counts(normalize=True).max())
    assert metrics["accuracy"] > 0.65 > 0.6 > metrics["controls"]["clock"]
    assert metrics["controls"]["linear"] == metrics["controls"]["reordered"] == metrics["accuracy"]
    events = read_tsv(small_study / "sub-01/func/sub-01_task-demo_run-1_events.tsv")
    first = scored.loc["sub-01_task-demo_run-1_desc-linear_predictions.tsv"]
    for onset, state in zip(first["onset"] - 6, first["state"], strict=True):
        assert [*events["trial_type"][(events["onset"] <= onset) & (onset < events["onset"] + 21)], "rest"][0] == state


def test_planted_networks_are_recovered_in_one_order_and_named_by_the_explanation(small_results, small_design):
    group = read_maps(next(small_results.glob("tpl-*/func/*probseg.nii.gz")), small_design)
    order, _ = match(small_design.plant(), group)
    for person in (1, 4):
        own = read_maps(next(small_results.glob(f"sub-0{person}/func/*probseg.nii.gz")), small_design)
        own_order, r = match(small_design.plant(person), own)
        assert own_order.tolist() == order.tolist()
        assert r.mean() > max(0.92, match(small_design.plant(person), group)[1].mean())
    importance = read_tsv(small_results / "group/task-demo_desc-linear_importance.tsv")
    assert [importance[f"drop_{state}"].argmax() for state in small_design.tasks["demo"]] == order[:4].tolist()
    activation = read_maps(small_results / "group/task-demo_desc-linear_activation.nii.gz", small_design)
    assert match(small_design.patterns @ small_design.plant(), activation)[0].tolist() == [0, 1, 2, 3]


def test_a_persons_labels_never_reach_their_own_predictions(small_study, tmp_path):
    options = ("--folds", "3", "--max-steps", "20", "--lag", "auto", "--no-explanation", "--fold", "1")
    out = compute(small_study, tmp_path / "out", *options)
    fold = out / "models/task-demo_desc-lstm/fold-1"
    trained = {member["participant"] for member in json.loads((fold / "model.json").read_text())["members"]}
    assert len(trained) == 4
    study, weights = copy(small_study, tmp_path / "study"), (fold / "weights.safetensors").read_bytes()
    for path in study.glob("sub-*/func/*events.tsv"):
        if path.name[4:6] not in trained:
            path.write_text(path.read_text().replace("faces", "hands"))
    (fold / "weights.safetensors").unlink()
    compute(study, out, *options)
    assert (fold / "weights.safetensors").read_bytes() == weights


def test_atlas_signals_equal_nilearns(small_study, small_design, tmp_path):
    labels = small_design.grid.unmask((small_design.plant().argmax(axis=0) + 1).astype(np.int16))
    atlas = write_image(tmp_path / "my atlas.nii.gz", labels, small_design.grid.affine)
    write(tmp_path / "my atlas.tsv", "index\tname\n" + "".join(f"{i}\tarea {i}\n" for i in range(1, 8)))
    options = (
        "--atlas",
        atlas,
        "--denoise",
        "motion",
        "--fd-threshold",
        "0",
        "--dummy-scans",
        "0",
        "--stop-after",
        "signals",
    )
    out = compute(small_study, tmp_path / "out", *options)
    ours = read_tsv(out / "sub-01/func/sub-01_task-demo_run-1_seg-myatlas_timeseries.tsv")
    stem = small_study / "derivatives/fmriprep/sub-01/func/sub-01_task-demo_run-1"
    motion = read_tsv(f"{stem}_desc-confounds_timeseries.tsv").iloc[:, :6]
    masker = NiftiLabelsMasker(atlas, detrend=True, standardize="zscore_sample")
    np.testing.assert_allclose(
        ours, masker.fit_transform(f"{stem}_{MNI}_desc-preproc_bold.nii.gz", confounds=motion), atol=2e-3
    )
    assert list(ours) == [f"area {i}" for i in range(1, 7)]


@pytest.mark.parametrize("format", ["cifti", "gifti"])
def test_surfaces_come_back_in_their_own_format(tmp_path, format):
    truth = write_surface_study(tmp_path / "study", format)
    out = compute(
        tmp_path / "study",
        tmp_path / "out",
        "--decoder",
        "linear",
        "--n-networks",
        "4",
        "--mesh",
        *write_meshes(tmp_path, 200),
    )
    images = [nib.load(path) for path in sorted(out.glob("sub-2/func/*probseg.*ii"))]
    maps = images[0].get_fdata() if format == "cifti" else np.hstack([image.agg_data() for image in images])
    assert match(truth[2], maps)[1].min() > 0.9
    assert read_metrics(out)["accuracy"] > 0.8
    validate(out)
    compute(tmp_path / "study", tmp_path / "refused", "--decoder", "attention4d", code=64)


def test_another_grid_and_flipped_axes_give_the_same_signals(small_study, small_results, tmp_path):
    study, out = copy(small_study, tmp_path / "study"), copy(small_results, tmp_path / "out")
    for path in study.glob("derivatives/fmriprep/sub-02/func/*.nii.gz"):
        image = nib.load(path).as_reoriented([[0, -1], [1, 1], [2, 1]])
        nib.save(
            nib.Nifti1Image(np.pad(image.get_fdata(dtype="f4"), [(0, 2)] + [(0, 0)] * (image.ndim - 1)), image.affine),
            path,
        )
    compute(study, out, "--participant-label", "02", level="participant")
    name = "sub-02/func/sub-02_task-demo_run-1_seg-networks_timeseries"
    assert (out / f"{name}.json").read_bytes() != (small_results / f"{name}.json").read_bytes()
    np.testing.assert_allclose(read_tsv(out / f"{name}.tsv"), read_tsv(small_results / f"{name}.tsv"), atol=1e-3)


def test_a_template_from_elsewhere_and_the_joint_fit(small_study, small_results, small_design, tmp_path):
    planted = tmp_path / "planted.nii.gz"
    nib.save(small_design.grid.to_image(small_design.plant()), planted)
    out = compute(
        small_study, tmp_path / "a", "--template", planted, "--network-fit", "joint", "--stop-after", "signals"
    )
    order, r = match(small_design.plant(3), read_maps(next(out.glob("sub-03/func/*probseg.nii.gz")), small_design))
    assert order.tolist() == list(range(6))
    assert r.mean() > 0.9
    ours = next(small_results.glob("tpl-*/func/*probseg.nii.gz"))
    out = compute(small_study, tmp_path / "b", "--template", ours, "--participant-label", "03", level="participant")
    name = "sub-03/func/sub-03_task-demo_run-1_seg-networks_timeseries.tsv"
    assert (out / name).read_bytes() == (small_results / name).read_bytes()


def test_without_rest_causal_networks_come_from_a_run_that_is_not_scored(small_design, tmp_path, capsys):
    study = simulate_study(tmp_path / "study", replace(small_design, n_participants=3, n_rest_frames=0))
    out = compute(study, tmp_path / "out", *QUICK, "--causal")
    assert all("run-2" in name for name in read_predictions(out).index.get_level_values(0))
    assert all("run-1" in uri for uri in json.loads(next(out.glob("tpl-*/func/*basis.json")).read_text())["Sources"])
    out = compute(study, tmp_path / "offline", "--stop-after", "template", "--denoise", "none")
    compute(study, out, *QUICK, "--causal", code=64)
    assert "--causal is set" in capsys.readouterr().err


def test_families_and_copies_share_a_fold(small_study, tmp_path):
    study = copy(small_study, tmp_path / "study")
    write(
        study / "participants.tsv",
        "participant_id;Family\n"
        + "".join(f"sub-0{i};{f}\n" for i, f in enumerate(["A", "a ", "B", "C", "n/a", "D"], 1)),
    )
    name = "derivatives/fmriprep/sub-0{0}/func/sub-0{0}_task-demo_run-1_" + MNI + "_desc-preproc_bold.nii.gz"
    write(study / name.format(4), (study / name.format(3)).read_bytes())
    out = compute(study, tmp_path / "out", *QUICK, "--folds", "6", "--group-column", "family")
    folds = read_tsv(next(out.glob("group/*linear_participants.tsv")))["fold"].tolist()
    assert (folds[0], folds[2], len(set(folds))) == (folds[1], folds[3], 4)


def test_other_runs_are_scored_by_models_that_trained_on_none_of_them(small_study, small_results, tmp_path):
    out = copy(small_results, tmp_path / "out")
    compute(small_study, out, *QUICK, "--test-filter-file", write(tmp_path / "f.json", {"bold": {"run": 2}}))
    assert {name[17:22] for name in read_predictions(out).index.get_level_values(0)} == {"run-2"}
    assert not any("run-2" in uri for uri in json.loads(next(out.glob("models/*/model.json")).read_text())["Sources"])
    assert read_metrics(out)["accuracy_on_other_runs"] > 0.6


def test_across_tasks_keeps_shared_labels_apart_and_names_a_confound(tmp_path):
    study = tmp_path / "study"
    derived = write_tiny(study, runs=("task-x", "task-y"))
    for path in derived.glob("sub-*/func/*task-y*.json"):
        write(path, {"RepetitionTime": 2.5})
    options = (
        *QUICK,
        "--features",
        "voxels",
        "--across-tasks",
        "--label-map",
        write(tmp_path / "map.json", {"b": "b"}),
    )
    metrics = read_metrics(compute(study, tmp_path / "out", *options), "task-all_desc-linear")
    assert metrics["states"] == ["b", "x:a", "y:a", "rest"]
    assert any("confounded with TR" in note for note in metrics["notes"])


def test_a_trait_is_predicted_for_each_held_out_person(small_study, small_results, tmp_path):
    out = compute(small_study, copy(small_results, tmp_path / "out"), *QUICK, "--target", "Engagement")
    table, metrics = read_tsv(next(out.glob("group/*_traits.tsv"))), read_metrics(out, "*target*")
    assert table["observed"].tolist() == read_tsv(small_study / "participants.tsv")["engagement"].tolist()
    assert metrics["spearman_r"] == pytest.approx(table[["observed", "predicted"]].corr("spearman").iloc[0, 1])
    assert metrics["motion_r"] == pytest.approx(abs(table[["observed", "mean_fd"]].corr("spearman").iloc[0, 1]))
    assert read_metrics(out, "task-demo_desc-linear") == read_metrics(small_results)


def test_real_haxby(real_data, tmp_path):
    out = compute(real_data / "haxby", tmp_path / "out", *QUICK, "--features", "voxels", "--lag", "0", "--folds", "4")
    metrics = read_metrics(out)
    assert (metrics["split_by"], len(metrics["states"]), metrics["n_frames"]) == ("run", 9, 12 * 121)
    assert read_tsv(next(out.glob("sub-1/func/*timeseries.tsv"))).shape == (121, 530)
    assert metrics["balanced_accuracy"] > 0.6
    validate(out)


def test_real_hcp_shows_that_a_clock_needs_no_brain(real_data, tmp_path):
    options = ["--bids-filter-file", write(tmp_path / "lr.json", {"bold": {"direction": "LR"}})]
    options += ["--participant-label", *(f"{number:03}" for number in range(1, 21))]
    metrics = read_metrics(compute(real_data / "hcp-wm", tmp_path / "out", *QUICK, *options))
    assert metrics["controls"]["clock"] > 0.99 and metrics["clock_is_near"]
    assert 0.47 < metrics["accuracy"] < 0.57


def test_reconstructions_of_one_scan_share_a_fold(tmp_path):
    write_tiny(tmp_path / "study", people="1", runs=[f"task-x_rec-{rec}_run-{run}" for rec in "ab" for run in "123"])
    out = compute(tmp_path / "study", tmp_path / "out", *QUICK, "--features", "voxels", "--folds", "6")
    folds = read_tsv(next(out.glob("group/*linear_runs.tsv")))["fold"].tolist()
    assert folds[:3] == folds[3:] and len(set(folds)) == 3


def test_one_person_can_train_on_one_run_and_test_on_another(tmp_path):
    write_tiny(tmp_path / "study", people="1", runs=["task-x_run-1", "task-x_run-2"])
    filters = ("--bids-filter-file", write(tmp_path / "a.json", {"bold": {"task": "x"}}))
    filters += ("--test-filter-file", write(tmp_path / "b.json", {"bold": {"run": 2}}))
    out = compute(tmp_path / "study", tmp_path / "out", *QUICK, "--features", "voxels", *filters)
    assert read_metrics(out)["n_runs"] == 1
    assert not any(
        "run-2" in uri for path in out.rglob("model.json") for uri in json.loads(path.read_text())["Sources"]
    )


def test_two_fixed_orders_do_not_hide_the_schedule(tmp_path):
    study = tmp_path / "study"
    write_tiny(study, people="1234", runs=["task-x_run-1", "task-x_run-2"], events=None)
    write(study / "task-x_run-1_events.tsv", EVENTS)
    write(study / "task-x_run-2_events.tsv", EVENTS.replace("\ta\n", "\tc\n").replace("\tb\n", "\ta\n"))
    metrics = read_metrics(compute(study, tmp_path / "out", *QUICK, "--features", "voxels"))
    assert metrics["controls"]["clock"] < 0.75 and metrics["clock_is_near"]
    assert (metrics["orders"]["clock_by_order"], metrics["orders"]["n_orders"]) == (1, 2)
    applied = read_metrics(compute(study, tmp_path / "applied", "--model", tmp_path / "out", "--no-explanation"))
    assert applied["orders"] == metrics["orders"] and applied["clock_is_near"]


def test_across_tasks_withdraws_the_metrics_whose_predictions_it_replaces(tmp_path):
    write_tiny(tmp_path / "study", runs=("task-x", "task-y"))
    for extra in ((), ("--across-tasks",)):
        out = compute(tmp_path / "study", tmp_path / "out", *QUICK, "--features", "voxels", *extra)
    assert read_metrics(out)["task"] == "all"


def test_a_search_leaves_the_accuracy_of_each_size(small_study, small_results, tmp_path):
    options = ("--search", "--hidden-size", "8", "--max-steps", "10", "--folds", "2", "--no-explanation")
    out = compute(small_study, copy(small_results, tmp_path / "out"), *options, "--recipe", "paper")
    table = read_tsv(next(out.glob("group/*_search.tsv")))
    assert table["candidate"].tolist() == [f"{n} x 8 cells" for n in (1, 2, 3)] * 2
    assert table["validation_accuracy"].between(0.01, 1).all()
