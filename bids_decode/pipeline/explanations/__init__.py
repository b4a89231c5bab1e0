"""What a decoder relies on. Each module explains a split as it is evaluated, and then adds the pooled results."""

from types import ModuleType

from bids_decode.pipeline.analyses.analysis import Analysis
from bids_decode.pipeline.explanations import patterns, signals, volumes


def choose_explanation(analysis: Analysis) -> ModuleType:
    if analysis.settings.decoder.sample == "trial":
        return patterns
    return volumes if analysis.settings.decoder.reads_volumes else signals
