"""The 4D decoder against the default one, through the command: ten simulated people in two folds, so five train."""

import tempfile
import time
from pathlib import Path

import bids_decode
from benchmarks import attention_data as data
from benchmarks.harness import make_parser, show_row
from bids_decode.simulate.study import Design, simulate_study

CALLS = {
    "4d": {"decoder": "attention4d"},
    "3d": {"decoder": "attention4d", "stem": "3d"},
    "no-attention": {"decoder": "attention4d", "no_attention": True},
    "lstm": {},
}


def write_networks(root: Path, n_people: int) -> Path:
    """The package's own simulator, with weak responses."""
    tasks = {"sim": tuple("abcdef")}
    return simulate_study(root, Design(n_participants=n_people, signal=2.2, n_networks=14, tasks=tasks, seed=1))


def write_seven(root: Path, n_people: int) -> Path:
    return data.write_study(data.simulate(n_people, first_person=data.TEST_PEOPLE), root)


def write_waves(root: Path, n_people: int) -> Path:
    return data.write_study(data.simulate_waves(n_people, first_person=data.TEST_PEOPLE), root)


STUDIES = {"networks": write_networks, "seven": write_seven, "waves": write_waves}


def measure(study: Path, call: str, *, quick: bool) -> dict[str, float]:
    options = CALLS[call] | {"folds": 2, "nprocs": 1, "no_explanation": True, "permutations": 0}
    if quick:
        options |= {"max_steps": 5} if call == "lstm" else {"max_epochs": 1, "voxel_size": 24}
    started = time.process_time()
    scores = bids_decode.run(study, study.with_name(call), **options).metrics["sim"]
    figures = {"balanced": scores["balanced_accuracy"], "conditions": scores["conditions"]["balanced_accuracy"]}
    return figures | scores["balanced_controls"] | {"CPU s": time.process_time() - started}


if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--calls", nargs="+", choices=CALLS, default=list(CALLS))
    arguments = parser.parse_args()
    for name in arguments.studies:
        with tempfile.TemporaryDirectory() as folder:
            study = STUDIES[name](Path(folder, "study"), 2 if arguments.quick else 10)
            for call in arguments.calls:
                show_row(f"{name}, {call}", measure(study, call, quick=arguments.quick))
