import nibabel as nib
import numpy as np
from studies import MNI, compute, read_metrics, write, write_image, write_tiny

from bids_decode.simulate import brain


def test_activation_is_fitted_at_the_lag_that_was_chosen(tmp_path):
    """The onsets already allow for the response's delay."""
    study, rng = tmp_path / "study", np.random.default_rng(0)
    derived = write_tiny(study, people=())
    for person in range(4):
        name, blocks = f"sub-{person}/func/sub-{person}_task-x", brain.draw_blocks(2, 280, rng)
        rows = "".join(f"{onset + 6}\t{duration}\t{'ab'[state]}\n" for onset, duration, state in blocks)
        write(study / f"{name}_events.tsv", "onset\tduration\ttrial_type\n" + rows)
        values = 1000 + brain.evoke(blocks, 4 * np.eye(2, 8), 150, 2.0) + rng.normal(size=(150, 8))
        write_image(derived / f"{name}_{MNI}_desc-preproc_bold.nii.gz", values.T.reshape(2, 2, 2, -1).astype("f4"))
        write(derived / f"{name}_{MNI}_desc-preproc_bold.json", {"RepetitionTime": 2})

    def fit_maps(lag):
        out = compute(study, tmp_path / str(lag), "--decoder", "linear", "--features", "voxels", "--lag", lag)
        paths = sorted(out.rglob("*activation*.nii.gz"))
        assert len(paths) == 5  # of each run, and of the group
        return np.array([nib.load(path).get_fdata() for path in paths])

    chosen = fit_maps("auto")
    assert read_metrics(tmp_path / "auto")["lags"] == [0]
    np.testing.assert_allclose(chosen, fit_maps(0), atol=1e-4)
    assert chosen.max() > fit_maps(6).max() + 0.2
