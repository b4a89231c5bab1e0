"""Models of format 1, trained on a simulated study, must give the same probabilities in every release.

The files under format-1 are never regenerated. They were trained with --fold 0, so there are no fold models.
"""

from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from bids_decode import load_model

STORED = Path(__file__).with_name("format-1")


@pytest.mark.parametrize("name", ["lstm", "causal", "paper", "trait", "linear", "forest", "attention4d"])
def test_a_stored_model_opens_and_predicts_as_it_did(name):
    with np.load(STORED / "expected.npz") as arrays:
        image, expected = nib.Nifti1Image(arrays["volumes"], arrays["affine"]), arrays[name]
    np.testing.assert_allclose(load_model(STORED / name).predict_proba(image, tr=1.5), expected, atol=0.01)


def test_an_image_loaded_from_another_format_is_predicted_too(tmp_path):
    with np.load(STORED / "expected.npz") as arrays:
        nib.MGHImage(arrays["volumes"].astype(np.float32), arrays["affine"]).to_filename(tmp_path / "run.mgz")
        found = load_model(STORED / "linear").predict_proba(nib.load(tmp_path / "run.mgz"), tr=1.5)
        np.testing.assert_allclose(found, arrays["linear"], atol=0.01)
