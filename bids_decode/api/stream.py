"""A trained model, applied to one frame at a time."""

from dataclasses import replace
from typing import Any

import numpy as np

from bids_decode.api.frames import is_image
from bids_decode.errors import DataError
from bids_decode.signals.chain import Chain
from bids_decode.spaces.alignment import Volume, check_against_mask, check_against_run
from bids_decode.spaces.volume import VolumeSpace

ALIGNED_CORRELATION = 0.97  # a misaligned volume correlates much less with an aligned one


class Stream:
    """One run, decoded as it is acquired. No future frame is used, in cleaning either."""

    def __init__(self, chain: Chain, decoder: Any, *, tr: float, n_confounds: int) -> None:
        self._space: Any = chain.space
        self._clean, self._decoder = chain.stream(tr=tr, n_confounds=n_confounds), decoder
        self._samplers: dict[bytes, Any] = {}
        self._first: Volume | None = None
        self._checked: np.ndarray | None = None

    def step(self, frame: Any, *, confounds: Any = None, usable: bool = True) -> np.ndarray:
        """(n_states,) probabilities, given the next 3D image, (n_locations,) vector or (n_features,) raw signals.

        They are for the state `lag` seconds ago. `confounds` are the six motion parameters, if it was trained on them.
        """
        values = self._sample(frame) if is_image(frame) else np.asarray(frame, np.float32)
        if usable and is_image(frame):
            self._check(frame, np.nan_to_num(values, posinf=0, neginf=0))
        return self._decoder.step(self._clean(values, confounds, usable), usable)

    def _check(self, image: Any, values: np.ndarray) -> None:
        """Check alignment with the mask and the first volume, unless `values` resemble the last that were checked."""
        centred = values - values.mean()
        centred /= np.linalg.norm(centred) or 1
        if self._checked is not None and centred @ self._checked > ALIGNED_CORRELATION:
            return
        volume = Volume("This volume", np.array(image.dataobj), image.affine)
        check_against_mask(volume, self._space)
        if self._first:
            check_against_run(volume, self._first)
        self._first, self._checked = self._first or replace(volume, name="the stream's first"), centred

    def _sample(self, image: Any) -> np.ndarray:
        if not isinstance(self._space, VolumeSpace) or len(image.shape) != 3:
            raise DataError(f"This stream cannot take an image of shape {image.shape}.")
        grid = image.affine.tobytes() + str(image.shape).encode()
        if grid not in self._samplers:
            self._samplers = {grid: self._space.sampler(image.shape, image.affine)}
        return self._samplers[grid](np.asanyarray(image.dataobj)).astype(np.float32)
