"""One call, checked and ready to run."""

from dataclasses import dataclass

from bids_decode.inputs.study import Study
from bids_decode.outputs.decoder import Decoder
from bids_decode.pipeline.context import Context
from bids_decode.pipeline.design.tasks import Task


@dataclass(frozen=True)
class Request:
    """`source` is the model to apply or fine-tune, and `kind` that of the basis."""

    context: Context
    at_group: bool
    study: Study
    tasks: list[Task]
    source: Decoder | None
    kind: str
