"""Decode brain states from fMRI, trial by trial and frame by frame."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bids_decode.version import __version__

if TYPE_CHECKING:
    from bids_decode.api.decoders import AttentionDecoder, SequenceDecoder
    from bids_decode.api.frames import Scan
    from bids_decode.api.labels import read_states
    from bids_decode.api.model import TrainedModel, load_model
    from bids_decode.api.networks import FunctionalNetworks
    from bids_decode.api.study import Results, run
    from bids_decode.api.trials import TrialDecoder

__all__ = [
    "AttentionDecoder",
    "FunctionalNetworks",
    "Results",
    "Scan",
    "SequenceDecoder",
    "TrainedModel",
    "TrialDecoder",
    "__version__",
    "load_model",
    "read_states",
    "run",
]
_API_MODULES = {
    "AttentionDecoder": "decoders",
    "SequenceDecoder": "decoders",
    "Scan": "frames",
    "read_states": "labels",
    "TrainedModel": "model",
    "load_model": "model",
    "FunctionalNetworks": "networks",
    "Results": "study",
    "run": "study",
    "TrialDecoder": "trials",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the command line starts at once.
    if name not in _API_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.api.{_API_MODULES[name]}"), name)
