"""Options that say what is done with the data, and with which resources."""

from dataclasses import dataclass
from pathlib import Path

from bids_decode.settings.declare import option
from bids_decode.settings.decoders import DECODERS


@dataclass(frozen=True, kw_only=True)
class Decoding:
    """Decoding"""

    decoder: str | None = option(
        None,
        str,
        "'trials' classifies each trial; the others also classify each volume "
        "(default: lstm, or that of --model or --fine-tune)",
        choices=DECODERS,
    )
    recipe: str = option(
        "default", str, "'paper' builds and trains the decoder as its paper did", choices=["default", "paper"]
    )
    variant: str | None = option(
        None, str, "a name under which this analysis is kept beside others in the output folder"
    )
    causal: bool = option(False, bool, "use past volumes only, for real-time decoding")
    across_tasks: bool = option(False, bool, "train one model over all tasks")
    within_participant: bool = option(
        False, bool, "decode each person alone on held-out runs (classic MVPA), then test the group"
    )
    regions: tuple[str, ...] = option(
        (),
        str,
        "also decode trials from each ROI alone: atlases, masks, or 'systems' of parcels or networks; {subject} "
        "in a path stands for the participant's label",
        many=True,
        metavar="ATLAS_OR_MASK",
    )
    searchlight: float | None = option(
        None,
        float,
        "also map each person's decoding of trials within spheres of this radius",
        minimum=1,
        maximum=30,
        metavar="MM",
    )
    folds: int = option(5, int, "cross-validation folds: of participants, or of one participant's runs", minimum=2)
    fold: int | None = option(None, int, "train this fold alone; 0 is the final model", minimum=0)
    group_column: str | None = option(
        None, str, "participants.tsv column, such as family or site, whose people share a fold"
    )
    model: Path | None = option(None, Path, "apply this trained model; events are optional", metavar="DIR")
    fine_tune: Path | None = option(None, Path, "start from this trained model", metavar="DIR")
    target: str | None = option(
        None,
        str,
        "predict this column of participants.tsv, or else of the events; numbers are regressed and text is classified",
        metavar="COLUMN",
    )
    covariates: tuple[str, ...] = option(
        (),
        str,
        "participants.tsv columns that are removed from --target within each fold, and scored alone as a control",
        many=True,
        metavar="COLUMN",
    )
    permutations: int = option(1000, int, "permutations in each test; 0 skips the tests", minimum=0, maximum=100_000)
    no_explanation: bool = option(False, bool, "skip the brain maps of patterns, importance and attention")
    random_seed: int = option(0, int, "seed of every random choice", minimum=0, maximum=2**31 - 1)
    # Not an option: whether `target` is a column of the events. The study's tables decide, or else the model.
    target_is_of_events: bool = False

    @property
    def trait(self) -> str | None:
        return None if self.target_is_of_events else self.target


@dataclass(frozen=True, kw_only=True)
class Execution:
    """Running"""

    stop_after: str | None = option(None, str, "last stage to run", choices=["template", "signals"])
    dry_run: bool = option(False, bool, "check the study and list the work, and write nothing")
    reports_only: bool = option(False, bool, "rebuild the reports from the finished outputs")
    figures: str | None = option(None, str, "also save each figure of the reports as a file", choices=["svg", "png"])
    nprocs: int | None = option(
        None, int, "CPUs to use (default: all that the job may use)", minimum=1, aliases=["n-cpus", "nthreads"]
    )
    device: str | None = option(None, str, "cpu, cuda or cuda:N (default: a GPU if there is one)")
    work_dir: Path | None = option(
        None, Path, "folder for caches and checkpoints (default: OUTPUT_DIR/work)", metavar="DIR"
    )
