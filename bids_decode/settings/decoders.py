"""The registry of decoders. The choices, the conflicts, the dry run's checks and the report's names follow from it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from bids_decode.settings.attention import AttentionOptions

Values = Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class DecoderSpec:
    """What is known of a decoder without importing it.

    title : its name in reports, unless `fitted_title` gives another for a fitted model's config
    model : where its `Model` is, as "module:Class"
    options : those of the decoders' options that it reads; the others are refused
    reads_volumes : it reads whole images instead of signals, and takes the GPU or all CPUs
    conflicts : a message for each combination of options that it cannot honour
    """

    title: str
    model: str
    options: tuple[str, ...] = ()
    predicts_traits: bool = False
    is_neural: bool = False  # it can use a GPU, and be fine-tuned
    reads_volumes: bool = False
    sample: str = "frame"  # or "trial", if it is told when the events happened
    conflicts: Callable[[Values], Iterable[str]] = lambda values: ()
    fitted_title: Callable[[Values], str | None] = lambda config: None


def _whole_run_conflicts(values: Values) -> Iterator[str]:
    if values["target"] and values["causal"]:
        yield "A trait is estimated from whole runs, so --target cannot be causal. Drop --causal."


def _lstm_conflicts(values: Values) -> Iterator[str]:
    yield from _whole_run_conflicts(values)
    if values["search"] and values["fine_tune"]:
        yield "--search has no size to choose with --fine-tune, which keeps the model's. Drop --search."
    elif values["search"] and values["n_layers"] and values["hidden_size"]:
        yield "--search has no size to choose when --n-layers and --hidden-size are both given. Drop one of the three."


def _attention_conflicts(values: Values) -> Iterator[str]:
    if values["recipe"] == "paper" and values["causal"]:
        yield "The paper's 4D decoder classifies whole windows of a block, so it cannot be --causal. Drop one of them."
    if values["stem"] == "3d" and values["temporal_kernel"] != AttentionOptions.temporal_kernel:
        yield "--stem 3d has no temporal kernel. Drop --temporal-kernel."
    # In fine-tuning the kernel is the stored model's, which checks the clip itself.
    if values["clip_frames"] and values["clip_frames"] < values["temporal_kernel"] and not values["fine_tune"]:
        yield "A clip cannot be shorter than the temporal kernel. Raise --clip-frames or lower --temporal-kernel."
    if values["trial_margin"] is not None and values["target"]:
        yield "A trait is estimated without trials, so --target takes no --trial-margin."
    elif values["trial_margin"] is not None and values["clip_frames"] and values["recipe"] != "paper":
        yield "In the default recipe --trial-margin only sets the clip's length, as --clip-frames does. Drop one."


def _trials_conflicts(values: Values) -> Iterator[str]:
    if values["causal"]:
        yield "Trials are estimated from whole runs, so --decoder trials cannot be --causal."
    if values["lag"] == "auto":
        yield "--lag auto has no effect on --decoder trials, which always fits the delay of the response."


DECODERS = {
    "lstm": DecoderSpec(
        title="LSTM",
        model="bids_decode.decoders.recurrent.model:RecurrentModel",
        options=("recipe", "cell", "n_layers", "hidden_size", "max_steps", "search", "shuffle_time"),
        predicts_traits=True,
        is_neural=True,
        conflicts=_lstm_conflicts,
        fitted_title=lambda config: config["network"]["cell"].upper(),
    ),
    "attention4d": DecoderSpec(
        title="4D attention network",
        model="bids_decode.decoders.attention.model:AttentionModel",
        options=(
            *("recipe", "no_attention", "stem", "temporal_kernel", "clip_frames"),
            *("trial_margin", "voxel_size", "max_epochs", "batch_size"),
        ),
        predicts_traits=True,
        is_neural=True,
        reads_volumes=True,
        conflicts=_attention_conflicts,
    ),
    "linear": DecoderSpec(
        title="linear model",
        model="bids_decode.decoders.linear:LinearModel",
        predicts_traits=True,
        conflicts=_whole_run_conflicts,
    ),
    "forest": DecoderSpec(
        title="random forest",
        model="bids_decode.decoders.forest:ForestModel",
        options=("recipe", "search", "forest_window"),
    ),
    "trials": DecoderSpec(
        title="trial decoder",
        model="bids_decode.decoders.trials.stored:TrialsModel",
        sample="trial",
        conflicts=_trials_conflicts,
    ),
}
DEFAULT_DECODER = "lstm"
