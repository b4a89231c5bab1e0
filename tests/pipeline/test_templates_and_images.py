"""When the template is built again, the room that it needs, and the images that go in and come out."""

from unittest import mock

import nibabel as nib
import numpy as np
import pytest
from studies import MNI, compute, copy, noise, write_image, write_tiny

from bids_decode import AttentionDecoder, FunctionalNetworks
from bids_decode.errors import DataError
from bids_decode.outputs.basis import load_basis

TEMPLATE = ("--stop-after", "template")


def read_template(out):
    return load_basis(next(out.rglob("*_seg-networks_basis.safetensors")))


def test_a_pilots_template_gives_way_to_the_studys_unless_it_is_pinned(small_study, small_design, tmp_path):
    inside = np.arange(small_design.grid.n_locations) > 50
    nib.save(small_design.grid.to_image(inside), mask := tmp_path / "mask.nii.gz")
    out = compute(
        small_study, tmp_path / "out", *TEMPLATE, "--participant-label", "01", "--n-networks", 4, "--mask", mask
    )
    pilot = read_template(out)
    compute(small_study, out, *TEMPLATE, "--participant-label", "02", level="participant")
    pinned = copy(out, tmp_path / "pinned")
    whole = read_template(compute(small_study, out, *TEMPLATE))
    assert (whole.about["n_people"], whole.n_features, whole.space.n_locations) == (6, 4, inside.sum())
    compute(small_study, out, *TEMPLATE, "--participant-label", "01", "--n-networks", 4, "--mask", mask)
    assert read_template(out).hash == whole.hash
    compute(small_study, pinned, *TEMPLATE, "--template", read_template(pinned).path)
    assert read_template(pinned).hash == pilot.hash


def test_a_disk_too_small_for_the_summaries_is_refused_first(small_study, tmp_path, capsys):
    with mock.patch("shutil.disk_usage", return_value=mock.Mock(free=10**6)):
        compute(small_study, tmp_path / "out", *TEMPLATE, code=73)
    assert "--work-dir" in capsys.readouterr().err
    assert not list(tmp_path.rglob("*.safetensors"))


def test_maps_in_an_mni_space_say_so_and_have_no_time_unit(small_results):
    headers = [nib.load(path).header for path in small_results.rglob("*.nii.gz")]
    found = {(int(own["sform_code"]), int(own["qform_code"]), own.get_xyzt_units()) for own in headers}
    assert found == {(4, 4, ("mm", "unknown"))}


@pytest.mark.parametrize(("space", "code"), [("_space-T1w", 2), ("", 1), ("_space-NKI", 5)])
def test_maps_in_other_spaces_have_the_fitting_code(tmp_path, space, code):
    for path in list(
        write_tiny(tmp_path / "study", people=["01"], runs=["task-x_run-1", "task-x_run-2"]).rglob("*bold.*")
    ):
        path.rename(path.with_name(path.name.replace(f"_{MNI}", space)))
    out = compute(tmp_path / "study", tmp_path / "out", "--features", "voxels", "--stop-after", "signals")
    assert {int(nib.load(path).header["sform_code"]) for path in out.rglob("*.nii.gz")} == {code}


def test_returned_networks_are_in_the_space_of_their_runs(small_study):
    run = next(small_study.rglob("sub-01_task-rest*bold.nii.gz"))
    assert FunctionalNetworks(4, tr=1.5).fit([run]).to_image().header["sform_code"] == 4


def test_the_papers_4d_recipe_refuses_images_without_their_mean(tmp_path, capsys):
    for seed, path in enumerate(sorted(write_tiny(tmp_path / "study").rglob("*bold.nii.gz"))):
        write_image(path, noise(seed) - 1000)
    options = ("--decoder", "attention4d", "--recipe", "paper", "--stop-after", "signals")
    compute(tmp_path / "study", tmp_path / "out", *options, code=65)
    assert "mean removed" in " ".join(capsys.readouterr().err.split())
    with pytest.raises(DataError, match="mean removed"):
        AttentionDecoder(tr=2, recipe="paper").fit([nib.load(path)] * 2, [["a"] * 20 + ["b"] * 20] * 2)
