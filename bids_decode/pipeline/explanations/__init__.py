"""What a decoder relies on. Each module explains a split as it is evaluated, and then adds the pooled results."""

from types import ModuleType

from bids_decode.pipeline.analyses.analysis import Analysis
from bids_decode.pipeline.explanations import signals, volumes


def choose_explanation(analysis: Analysis) -> ModuleType:
    return volumes if analysis.settings.decoder.reads_volumes else signals
