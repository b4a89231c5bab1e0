"""No input is changed, be it a result of the very folder that is written to."""

import numpy as np
import pytest
from studies import QUICK, compute, copy, read_metrics, snapshot, write_image, write_tiny


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    study = tmp_path_factory.mktemp("inputs") / "study"
    write_tiny(study)
    return study, compute(study, study.parent / "out", "--decoder", "linear", "--folds", 2)


@pytest.fixture
def both(finished, tmp_path):
    return finished[0], copy(finished[1], tmp_path / "out")


def test_the_folders_own_template_serves_as_an_atlas(both):
    study, out = both
    (image,) = out.glob("tpl-*/func/*atlas-networks_probseg.nii.gz")
    before = snapshot(image.parent)
    assert read_metrics(compute(study, out, *QUICK, "--atlas", image))["features"] == "atlas"
    assert before.items() <= snapshot(image.parent).items()


@pytest.mark.parametrize("option", ["--atlas", "--mask", "--template"])
@pytest.mark.parametrize("pattern", ["sub-01/func/*_probseg.nii.gz", "group/*_topfeatures.nii.gz"])
def test_a_result_that_the_call_may_replace_is_refused(both, option, pattern, capsys):
    study, out = both
    before = snapshot(out)
    compute(study, out, *QUICK, "--variant", "other", option, next(out.glob(pattern)), code=73)
    assert "Copy it out" in capsys.readouterr().err and snapshot(out) == before


@pytest.mark.parametrize("kind", ["voxels", "clips", "Networks"])
def test_an_atlas_named_like_another_kind_has_paths_of_its_own(both, tmp_path, kind):
    study, out = both
    options = {"voxels": ("--features", "voxels"), "clips": ("--decoder", "attention4d"), "Networks": ()}[kind]
    before = snapshot(compute(study, out, *options, "--stop-after", "signals"))
    atlas = write_image(tmp_path / f"atlas-{kind}_dseg.nii.gz", np.indices((5, 6, 4), np.int16)[0] + 1)
    after = snapshot(compute(study, out, "--atlas", atlas, "--stop-after", "signals"))
    assert before.items() < after.items()
    assert len({name.lower() for name in after}) == len(after)  # some file systems ignore case
