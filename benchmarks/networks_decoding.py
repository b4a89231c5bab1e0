"""What personal networks, group networks and an atlas give for decoding as anatomy varies. Simulated.

Each state activates the planted networks in its own pattern, on top of their resting fluctuations.
Shrinkage LDA decodes single frames of held-out people from the weighted means of their task run.
"""

import numpy as np
from sklearn.cluster import KMeans
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import GroupKFold, cross_val_predict

from benchmarks.harness import make_parser, print_table
from benchmarks.networks_data import TR, Cohort, make_sphere, standardise
from bids_decode.networks.personal import fit_person
from bids_decode.networks.template import fit_template
from bids_decode.settings.networks import NetworkOptions
from bids_decode.simulate.brain import draw_blocks, draw_spontaneous, evoke

N_STATES, LAG, AMPLITUDE = 6, 6.0, 0.8
FEATURES = ["Planted maps", "Personal", "Group", "Atlas, as many parcels", "Atlas, five times as many"]


def run_task(cohort: Cohort, person: int, patterns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A task run and each frame's state, with 0 for rest."""
    rng, n_frames = np.random.default_rng([cohort.seed, person, 3]), cohort.n_frames
    events = draw_blocks(N_STATES, n_frames * TR, rng)
    activity = evoke(events, patterns, n_frames, TR) + draw_spontaneous(n_frames, cohort.n_networks, TR, rng)
    times, states = np.arange(n_frames) * TR - LAG, np.zeros(n_frames, int)
    for onset, duration, state in events:
        states[(times >= onset) & (times < onset + duration)] = state + 1
    return cohort.scan(cohort.plant(person), activity, rng), states


def draw_atlas(cohort: Cohort, n_parcels: int) -> np.ndarray:
    """Even parcels that know nothing of the networks."""
    labels = KMeans(n_parcels, n_init=1, random_state=0).fit_predict(cohort.anatomy[0])
    return (labels == np.arange(n_parcels)[:, None]).astype(np.float32)


def decode(cohort: Cohort, n_people: int) -> np.ndarray:
    """(len(FEATURES), n_people) accuracies per frame."""
    people, options = cohort.people(n_people), NetworkOptions(n_networks=cohort.n_networks)
    template = fit_template(people[: n_people // 2], cohort.adjacency, options, seed=0, device="cpu")
    shared = [template.weights, *(draw_atlas(cohort, times * cohort.n_networks) for times in (1, 5))]
    patterns = AMPLITUDE * np.random.default_rng(cohort.seed).normal(size=(N_STATES, cohort.n_networks))
    signals, states = [], []
    for person in people:
        own = fit_person(person, template, cohort.adjacency, options, device="cpu")[0].weights
        run, labels = run_task(cohort, person.number, patterns)
        signals.append([standardise(run @ maps.T) for maps in [cohort.plant(person.number), own, *shared]])
        states.append(labels)
    truth, groups = np.concatenate(states), np.repeat(np.arange(n_people), cohort.n_frames)
    decoder = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")
    predictions = [
        cross_val_predict(decoder, np.vstack(features), truth, groups=groups, cv=GroupKFold(4))
        for features in zip(*signals, strict=True)
    ]
    return (np.array(predictions) == truth).reshape(len(FEATURES), n_people, -1).mean(axis=2)


def main() -> None:
    quick = make_parser(__doc__).parse_args().quick
    n_vertices, n_networks, n_frames, n_people = (1000, 6, 300, 4) if quick else (5000, 20, 500, 20)
    anatomy, rows = make_sphere(n_vertices), []
    for variation in (0.0, 0.5, 1.0, 1.5, 2.0):
        cohort = Cohort(anatomy, n_networks, n_frames, noise=2.0, variation=variation, seed=11)
        accuracies = decode(cohort, n_people)
        gain = accuracies[1] - accuracies[2]
        error = gain.std(ddof=1) / n_people**0.5
        rows.append([f"{variation:.1f}", *accuracies.mean(axis=1), f"{gain.mean():+.3f} ({error:.3f})"])
    print_table(
        f"Accuracy per frame on held-out people: {n_people} simulated people, {N_STATES} states and rest",
        ["Shift (blob SDs)", *FEATURES, "Personal less group (SE)"],
        rows,
    )


if __name__ == "__main__":
    main()
