"""Finished outputs to report on, and a reader of pages."""

import base64
import json
import re
from html.parser import HTMLParser
from itertools import product
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np
import pandas as pd
from scipy import stats
from scipy.signal import lfilter
from studies import write

from bids_decode.report.pages import render_page

GROUP = Path("group/summary.json")
AWKWARD = ("<script>alert(1)</script>", "$x^$", "_under", "Gesicht Ä é", "顔", "007", "NA", "very " * 30 + "long")


def write_parcel_study(root, *, states=("a", "b"), n_people=6, n_runs=1, tasks=("x",), shared_order=False, block=5):
    """Each state, and rest, raises one parcel, with no lag. Decode it with `--lag 0`."""
    derived, rng = root / "derivatives/parcels", np.random.default_rng(0)
    write(root / "dataset_description.json", {"Name": "A <b>study</b>", "BIDSVersion": "1.10.0"})
    write(derived / "dataset_description.json", {"DatasetType": "derivative", "GeneratedBy": [{"Name": "parcels"}]})
    people = [f"sub-{number:02}" for number in range(1, n_people + 1)]
    rows = "".join(f"{person}\t{20 + 3 * index}\n" for index, person in enumerate(people))
    write(root / "participants.tsv", "participant_id\tage\n" + rows)
    parcels = ["unit", "$p^$", *(f"_p{index}" for index in range(len(states)))]
    for person, task, run in ((p, t, r) for p in people for t in tasks for r in range(1, n_runs + 1)):
        order = np.tile(np.arange(len(states)), -(-8 // len(states)))
        order = order if shared_order else rng.permutation(order)
        labels = np.concatenate([[-1] * 4, *([state] * block + [-1] * 2 for state in order)])
        values = rng.normal(size=(len(labels), len(parcels))) + 3 * (labels[:, None] + 2 == np.arange(len(parcels)))
        onsets = 2 * (4 + (block + 2) * np.arange(len(order)))
        events = pd.DataFrame({"onset": onsets, "duration": 2 * block, "trial_type": np.array(states)[order]})
        name = f"{person}/func/{person}_task-{task}_run-{run}"
        write(root / f"{name}_events.tsv", events.to_csv(sep="\t", index=False))
        table = pd.DataFrame(values.round(3), columns=parcels).to_csv(sep="\t", index=False)
        write(derived / f"{name}_space-MNI152NLin6Asym_seg-toy_timeseries.tsv", table)
        write(root / f"task-{task}_bold.json", {"RepetitionTime": 2})
    return root


def write_event_study(
    root, *, states="abcd", n_people=4, n_runs=1, n_trials=40, duration=1, spacing=5, signal=2.0, is_shared=False
):
    """Each condition has a pattern over 12 parcels, or all share one. The `half` column tells early from late."""
    derived, rng = root / "derivatives/parcels", np.random.default_rng(0)
    write(root / "dataset_description.json", {"Name": "Events", "BIDSVersion": "1.10.0"})
    write(derived / "dataset_description.json", {"DatasetType": "derivative", "GeneratedBy": [{"Name": "parcels"}]})
    write(root / "task-x_bold.json", {"RepetitionTime": 1})
    patterns = signal * rng.normal(size=(len(states), 12))
    response = stats.gamma.pdf(np.arange(25), 6) / stats.gamma.pdf(5, 6) / min(duration, 5)
    for person, run in product(range(1, n_people + 1), range(1, n_runs + 1)):
        order = np.concatenate([rng.permutation(np.arange(n_trials // 2) % len(states)) for _ in range(2)])
        onsets = 10 + spacing * np.arange(n_trials) + rng.integers(3, size=n_trials)
        neural = np.zeros((onsets[-1] + duration + 20, 12))
        for onset, condition in zip(onsets, order, strict=True):
            neural[onset : onset + duration] += patterns[0 if is_shared else condition]
        values = lfilter(response, 1, neural, axis=0) + rng.normal(size=neural.shape)
        events = pd.DataFrame({"onset": onsets, "duration": duration, "trial_type": np.array(list(states))[order]})
        events["half"] = np.repeat(["early", "late"], n_trials // 2)
        name = f"sub-{person:02}/func/sub-{person:02}_task-x_run-{run}"
        write(root / f"{name}_events.tsv", events.to_csv(sep="\t", index=False))
        table = pd.DataFrame(values.round(3)).add_prefix("p").to_csv(sep="\t", index=False)
        write(derived / f"{name}_space-MNI152NLin6Asym_seg-toy_timeseries.tsv", table)
    return root


def amend(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


class Reading(HTMLParser):
    """A page's visible `text`, its `tags`, its `links`, and the SVG of its `figures` by id."""

    def __init__(self, html):
        super().__init__()
        self.html, self.tags, self.links, self.figures, self._words, self._figure = html, [], [], {}, [], None
        self.feed(html)
        self.text = " ".join("".join(self._words).split())

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags.append(tag)
        self._words.append(" " * (tag in ("td", "th", "b", "span", "small", "dd")))
        if tag == "figure":
            self._figure = attributes["id"]
        elif tag == "img":
            self.figures[self._figure] = base64.b64decode(attributes["src"].partition(",")[2])
        elif tag == "a":
            self.links.append(attributes["href"])

    def handle_data(self, data):
        if self.cdata_elem is None:
            self._words.append(data)

    @property
    def kinds(self):
        return {name.rpartition("_")[2] for name in self.figures}

    def labels(self, kind):
        """The texts in the first figure of a kind."""
        svg = next(svg for name, svg in self.figures.items() if name.endswith(f"_{kind}"))
        return [element.text for element in ElementTree.fromstring(svg).iterfind(".//{*}text")]


def check_links(out, page):
    local = [unquote(link) for link in page.links if not link.startswith(("#", "https://doi.org/"))]
    assert [link for link in local if ".html" not in link and not (out / link).exists()] == []
    assert [link for link in page.links if link.startswith("#") and f'id="{link[1:]}"' not in page.html] == []
    assert str(out) not in page.html


def list_ticks(page):
    return re.findall(r'<li class="pass"><strong>(.*?)\.</strong>', page.html)


def read_page(out, participant=None):
    summary = Path(f"sub-{participant}/sub-{participant}_summary.json") if participant else GROUP
    return Reading(render_page(out, summary, figures=None).html)
