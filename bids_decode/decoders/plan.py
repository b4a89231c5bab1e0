"""What a decoder is asked to learn, and where."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from bids_decode.decoders.trials.design import CANONICAL_LAG, Response
from bids_decode.events import REST
from bids_decode.settings import Settings
from bids_decode.settings.attention import AttentionOptions
from bids_decode.settings.sequence import SequenceOptions
from bids_decode.stash import Stash


@dataclass(frozen=True, kw_only=True)
class Plan:
    """n_states : None for regression on `Samples.target`
    rest : the index of the baseline state
    checkpoints : somewhere that survives the process, so that a killed fit resumes
    response, lag : for trials, the haemodynamic response, and the lag whose delay of it is favoured
    """

    decoder: str
    n_states: int | None
    rest: int | None = None
    recipe: str = "default"
    causal: bool = False
    sequence: SequenceOptions = field(default_factory=SequenceOptions)
    attention: AttentionOptions = field(default_factory=AttentionOptions)
    seed: int = 0
    device: str = "cpu"
    checkpoints: Stash | None = None
    response: Response | None = None
    lag: float = CANONICAL_LAG

    @classmethod
    def of(
        cls, settings: Settings, states: Sequence[object] | None, *, device: str, checkpoints: Stash | None = None
    ) -> Self:
        return cls(
            decoder=str(settings.decoding.decoder),
            n_states=len(states) if states else None,
            rest=states.index(REST) if states and REST in states else None,
            recipe=settings.decoding.recipe,
            causal=settings.decoding.causal,
            sequence=settings.sequence,
            attention=settings.attention,
            seed=settings.decoding.random_seed,
            device=device,
            checkpoints=checkpoints,
        )
