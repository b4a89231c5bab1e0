"""Patterns, regions, searchlights and cross-decoding through the command, on simulated studies with one spot."""

import nibabel as nib
import numpy as np
import pytest
from planted_spots import (
    AFFINE,
    FAR,
    N_VERTICES,
    SHAPE,
    SPOT,
    TRIALS,
    WITHIN,
    mark,
    mark_cap,
    read_group,
    read_table,
    write_spot_study,
)
from studies import (
    compute,
    copy,
    dry_run,
    make_axis,
    read_tsv,
    write,
    write_dtseries,
    write_gifti_pair,
    write_image,
    write_meshes,
)

from bids_decode.errors import DataError
from bids_decode.spaces.regions import read_regions, read_systems
from bids_decode.spaces.volume import VolumeSpace

EDGE = np.s_[9:, :3, :]  # within the masks of people 1 and 4 alone
NEAR = np.s_[:6, :6, :6]  # the spot, and every sphere that reaches it
CROSS = ("--select", "cue=seen", "--test-select", "cue=imagined")


def read_map(out, pattern):
    (path,) = out.glob(pattern)
    return nib.load(path).get_fdata().squeeze()


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Six people, in all of whom a raises the spot and b lowers it."""
    return write_spot_study(tmp_path_factory.mktemp("shared") / "study", n_people=6, n_runs=2, own=0.2, shared=1.5)


@pytest.fixture(scope="module")
def regions(study):
    """Labels with names, probabilistic maps, and a mask that most people lack."""
    labels = write_image(study.parent / "labels.nii.gz", mark(SPOT) + 2 * mark(FAR), AFFINE)
    write(study.parent / "labels.tsv", "index\tname\n1\tspot\n2\tfar\n")
    maps = np.stack([0.8 * mark(SPOT), 0.3 * mark(SPOT) + 0.9 * mark(FAR)], axis=-1).astype(np.float32)
    edge = write_image(study.parent / "edge.nii.gz", mark(EDGE), AFFINE)
    return "--regions", labels, write_image(study.parent / "maps.nii.gz", maps, AFFINE), edge


@pytest.fixture(scope="module")
def within(study, regions):
    return compute(study, study.parent / "within", *WITHIN, *regions, "--searchlight", "4")


@pytest.fixture(scope="module")
def across(study, regions, within):
    """In a copy, so that each person's signals and models are reused."""
    out = copy(within, study.parent / "across")
    for path in out.rglob("*searchlight*"):
        path.unlink()
    return compute(study, out, *TRIALS, *regions, "--features", "voxels", "--searchlight", "4")


@pytest.fixture(params=[("within", "trialsWithin"), ("across", "trials")], ids=["within", "across"])
def result(request):
    return request.getfixturevalue(request.param[0]), request.param[1]


def test_the_planted_regions_are_found_and_no_others(result):
    table = read_table(result[0], "regions", result[1]).set_index("region")
    assert list(table.index[table.p_fwe < 0.05]) == ["spot", "region1"]
    assert (table.balanced_accuracy[["spot", "region1"]] > 0.8).all()
    assert (table.balanced_accuracy[["far", "region2"]] < 0.5).all()


def test_a_region_is_tested_among_the_people_who_have_it(within):
    assert read_table(within, "regions").set_index("region").n_participants[["spot", "edge"]].tolist() == [6, 2]
    assert list(read_table(within, "regionscores").query("region == 'edge'").participant_id) == ["sub-1", "sub-4"]


def test_someone_whose_mask_misses_every_region_does_not_stop_the_study(study, regions, tmp_path):
    out = compute(study, tmp_path / "out", *WITHIN, "--regions", regions[-1], "--participant-label", "1", "2")
    assert read_group(out)["n_participants"] == 2 and read_table(out, "regions").n_participants.tolist() == [1]


def test_the_searchlight_finds_the_spot_in_a_person_and_in_the_group(result):
    for folder in ("sub-2/func", "group"):
        p = read_map(result[0], f"{folder}/*stat-pfwe_desc-searchlight_statmap.nii.gz")
        found = p < 0.05
        assert found[2, 2, 2] and found.sum() == found[NEAR].sum()
    assert read_map(result[0], "group/*Asym_desc-searchlight_statmap.nii.gz")[2, 2, 2] > 0.4


def test_patterns_have_the_planted_sign_and_place(result):
    out, desc = result
    maps = read_map(out, f"group/*desc-{desc}_patternmap.nii.gz")
    assert (maps[SPOT][..., 0] > 0).all() and (maps[SPOT][..., 1] < 0).all()
    table = read_table(out, "patterns", desc)
    voxels = nib.affines.apply_affine(np.linalg.inv(AFFINE), table[["x", "y", "z"]]).round().astype(int)
    assert maps[(*voxels.T, table.state.map("abc".index))] == pytest.approx(table.pattern, abs=1e-5)
    is_found = (table.p_fwe < 0.05).to_numpy()
    assert is_found.any() and mark(SPOT)[tuple(voxels[is_found].T)].all()
    assert (np.sign(table.pattern[is_found]) == table.state[is_found].map({"a": 1, "b": -1})).all()


@pytest.mark.parametrize("format", ["cifti", "gifti"])
def test_regions_and_discs_on_a_surface_where_one_mask_is_smaller(tmp_path, format):
    def write_map(stem, values):
        values = values[None].astype(np.float32)
        if format == "cifti":
            return write_dtseries(tmp_path / f"{stem}.dtseries.nii", values, make_axis(N_VERTICES))
        return write_gifti_pair(tmp_path / stem, "roi.func.gii", values)[0]

    def read(folder, stat=""):
        paths = sorted(path for path in out.glob(f"{folder}/*{stat}_desc-searchlight_statmap.*ii"))
        images = [nib.load(path) for path in paths if stat or "stat-" not in path.name]
        return np.hstack([np.ravel(image.get_fdata() if format == "cifti" else image.agg_data()) for image in images])

    study, cap = write_spot_study(tmp_path / "study", format, n_people=2, n_runs=2), mark_cap(format)
    hidden = np.flatnonzero(cap)[0]
    write_map("own1", np.ones(len(cap)))
    mask = str(write_map("own2", np.arange(len(cap)) != hidden)).replace("own2", "own{subject}")
    options = ("--mesh", *write_meshes(tmp_path, N_VERTICES), "--mask", mask, "--regions", write_map("cap", cap))
    out = compute(study, tmp_path / "out", *WITHIN, *options, "--searchlight", "14")
    found = read("sub-1/func", "stat-pfwe") < 0.05
    assert found[cap].mean() > 0.7 and not found[N_VERTICES:].any()
    assert read("group")[hidden] == read("sub-1/func")[hidden] > 0
    assert read_table(out, "regions").n_significant.tolist() == [2]


def test_what_a_file_holds_does_not_depend_on_the_mask(tmp_path):
    def read(name, values):
        found = read_regions(space, write_image(tmp_path / f"{name}.nii.gz", values.astype(np.float32), AFFINE), name)
        return {region: len(columns) for region, columns in found.items()}

    space, peak_outside = VolumeSpace(mark(NEAR) > 0, AFFINE), 0.2 * mark(SPOT) + 0.9 * mark(FAR)
    assert read("labels", 3 * mark(SPOT) + 7 * mark(FAR)) == {"region3": 27, "region7": 0}
    assert read("one", peak_outside) == {"one": 0}
    assert read("percent_probseg", 10 * mark(NEAR) + 90 * mark(SPOT)) == {"percent_probseg": 27}
    maps = np.stack([peak_outside, np.zeros(SHAPE), 0.6 * mark(SPOT)], axis=-1)
    assert read("maps", maps) == {"region1": 0, "region3": 27}
    with pytest.raises(DataError, match="no value above zero"):
        read("nothing", np.zeros(SHAPE))


def test_systems_come_from_a_table_or_from_schaefers_names(tmp_path):
    def read(*arguments, **options):
        return {system: own.tolist() for system, own in read_systems(*arguments, **options).items()}

    assert read(["7Networks_LH_Vis_1", "7Networks_LH_Default_1", "RH_Vis_2"], None) == {"Vis": [0, 2], "Default": [1]}
    assert read(["p", "q"], None) == {"p": [0], "q": [1]}
    assert read(["p", "q", "r"], write(tmp_path / "a.tsv", "name\tsystem\nr\tone\np\tone\n")) == {"one": [0, 2]}
    with pytest.raises(DataError, match="column `system`"):
        read(["p", "q"], write(tmp_path / "b.tsv", "name\tlobe\np\tone\n"), needs_table=True)


def as_parcels(study, to):
    """Each run as two tasks: `see` has the seen blocks of odd runs, and `imagine` the imagined ones of even runs."""
    for image in study.rglob("*bold.nii.gz"):
        person, _, run = image.name.split("_")[:3]
        task, cue = ("see", "seen") if int(run[-1]) % 2 else ("imagine", "imagined")
        name, values = f"{person}/func/{person}_task-{task}_{run}", nib.load(image).get_fdata()
        rows = np.vstack([values[1, 1:4, 1], values[8, 5:, 0]]).T
        text = "\n".join(["\t".join("pqrstu"), *("\t".join(map(str, row)) for row in rows)])
        write(to / f"derivatives/parcels/{name}_seg-six_timeseries.tsv", text)
        write(to / f"derivatives/parcels/{name}_seg-six_timeseries.json", {"RepetitionTime": 2})
        events = read_tsv(study / f"{person}/func/{person}_task-x_{run}_events.tsv")
        write(to / f"{name}_events.tsv", events[events.cue == cue].to_csv(sep="\t", index=False))
    write(to / "dataset_description.json", {"Name": "simulated", "BIDSVersion": "1.10.0"})
    write(to / "derivatives/parcels/dataset_description.json", {"DatasetType": "derivative"})
    return to


@pytest.mark.parametrize("carries_over", [True, False])
def test_cross_decoding_finds_only_a_pattern_that_carries_over(tmp_path, carries_over):
    study = write_spot_study(tmp_path / "study", n_people=5, n_runs=4, own=0, shared=3, carries_over=carries_over)
    small = ("--features", "voxels", "--mask", write_image(tmp_path / "mask.nii.gz", mark(SPOT), AFFINE))
    tested = ("--test-filter-file", write(tmp_path / "tested.json", {"bold": {"task": "imagine"}}))
    systems = ("--regions", write(tmp_path / "systems.tsv", "name\tsystem\np\tspot\nq\tspot\ns\tfar\nt\tfar\n"))
    calls = {"x": (study, (*CROSS, *small)), "seeToImagine": (as_parcels(study, tmp_path / "two"), (*tested, *systems))}
    for task, (data, options) in calls.items():
        for desc, how in {"trials": TRIALS, "trialsWithin": WITHIN}.items():
            out = compute(data, tmp_path / f"out-{task}", *how, *options, "--folds", "2", "--no-explanation")
            found = read_group(out, desc)
            assert found["task"] == task and found["n_trials"] == (120 if task == "x" else 60)
            # Of six tests of nothing, one may well fall below 0.05. So an effect must reach the smallest p there is.
            smallest = 1 / 100 if desc == "trials" else 1 / 2**5
            assert (found["permutation_p"] <= smallest) == (found["balanced_accuracy"] > 0.55) == carries_over
            if task != "x":
                assert (found["trained_tasks"], found["tested_tasks"]) == (["see"], ["imagine"])
                regions = read_table(out, "regions", desc)
                assert list(regions.region[regions.p_fwe <= smallest]) == ["spot"] * carries_over


def test_a_searchlight_goes_with_the_options_of_networks(study, capsys):
    assert "searchlights" in dry_run(capsys, study, "--n-networks", "4", "--searchlight", "4")[1]
