"""What was trained and how, in words for the log and the report."""

from bids_decode.decoders.attention.clips import Clip
from bids_decode.decoders.attention.network import Network
from bids_decode.decoders.distributed import count_processes
from bids_decode.decoders.plan import Plan
from bids_decode.decoders.training import Acceleration, Schedule


def describe_network(network: Network, clip: Clip, plan: Plan) -> str:
    sizes = network.sizes
    name = f"{sizes.stem.upper()}ResNet{'-Att' if sizes.attention else ''}"
    details = [
        f"{len(sizes.widths)} stages",
        f"{sum(parameter.numel() for parameter in network.parameters()):,} parameters",
    ]
    if sizes.stem == "4d":
        details.append(f"a temporal kernel of {sizes.temporal_kernel}")
    if sizes.n_readouts:
        details.append("a position-specific readout")
    if sizes.noise:
        details.append(f"training noise of SD {sizes.noise:g}")
    samples = "frames" if clip.spacing is None else f"samples of {clip.spacing:.3g} s"
    return (
        f"A {'' if plan.recipe == 'paper' else 'reduced '}{name} ({', '.join(details)}) read clips of "
        f"{clip.n_samples} {samples} on a {' x '.join(map(str, sizes.grid))} grid, "
        f"{'ending at' if clip.causal else 'centred on'} the predicted frame."
    )


def describe_training(
    history: list[dict[str, float]],
    plan: Plan,
    *,
    n_instances: int,
    batch_size: int,
    schedule: Schedule,
    acceleration: Acceleration,
    fine_tuned: bool,
) -> str:
    if plan.recipe == "paper":
        source = f"random windows of {n_instances:,} {'blocks' if plan.n_states else 'runs'}"
        optimiser = f"Adam at {schedule.learning_rate:g}, divided by 5 after a plateau of 15 epochs"
    else:
        source = f"{n_instances:,} clips{', half of them from reordered runs,' if plan.n_states else ''}"
        optimiser = f"one-cycle AdamW peaking at {schedule.learning_rate:g}"
    text = (
        f"It was {'fine-tuned with a new head' if fine_tuned else 'trained from scratch'} on {source} for "
        f"{schedule.n_steps:,} steps of {batch_size} clips ({optimiser})"
    )
    if acceleration.mixed_precision:
        text += ", in mixed precision"
    if count_processes() > 1:
        text += f", over {count_processes()} processes"
    if "validation_loss" not in history[-1]:
        return f"{text}; the last weights were kept."
    best = min(history, key=lambda row: row["validation_loss"])
    return f"{text}; the weights of step {best['step']:,} had the lowest validation loss and were kept."
