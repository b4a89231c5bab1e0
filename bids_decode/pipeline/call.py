"""One call, checked and ready to run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bids_decode.features.base import Features
from bids_decode.features.kinds import KINDS
from bids_decode.inputs.problems import Problems
from bids_decode.inputs.selection import choose_participants
from bids_decode.inputs.study import Study, check_study
from bids_decode.outputs.model import StoredModel
from bids_decode.outputs.workspace import Workspace
from bids_decode.pipeline.adoption import prefer
from bids_decode.settings import Settings
from bids_decode.settings.study import SUBJECT
from bids_decode.targets.base import Target
from bids_decode.targets.conditions import Conditions


@dataclass(frozen=True)
class Call:
    """`source` is the model to apply or fine-tune. A job that only prepares participants has no `targets`.

    parts : a call for each person who is decoded alone. It is a study of one, and trains at either level
    """

    settings: Settings
    store: Workspace
    at_group: bool
    study: Study
    features: Features
    source: StoredModel | None
    targets: Sequence[Target] = ()
    parts: Sequence["Call"] = ()

    @property
    def is_whole(self) -> bool:
        """Whether it goes on to scores and reports, unlike a job that does one stage or one fold."""
        return not self.settings.execution.stop_after and self.settings.decoding.fold is None

    def narrow(self, target: Target) -> Self:
        """The call for one target. The trial decoder that runs beside another starts from no model."""
        if isinstance(target, Conditions) and self.settings.decoder.sample != "trial":
            return replace(self, settings=self.settings.for_trials(), source=None, targets=[target])
        return replace(self, targets=[target])

    def with_settings(self, settings: Settings, study: Study | None = None) -> Self:
        study = study or self.study
        features = KINDS[settings.choose_features(study.format)](settings, self.store, study)
        return replace(self, settings=settings, study=study, features=features, parts=())

    def for_participant(self, label: str, problems: Problems) -> Self:
        """Checked anew, so that the other people cannot make it differ from that person's own job."""
        settings = self.settings
        if not settings.decoding.within_participant:  # only the searchlight asks for it
            settings = settings.for_voxels().with_options(regions=(), group_column=None, within_participant=True)
        paths = {"mask": settings.features.mask, "atlas": settings.features.atlas}
        own = {name: path.replace(SUBJECT, label) for name, path in paths.items() if path}
        settings = settings.with_options(participant_label=(label,), **own)
        study = replace(self, settings=settings, study=self.study.of([])).check_others([label], problems)
        return replace(self.with_settings(settings, study), at_group=True, targets=())

    def check_others(self, labels: Sequence[str], problems: Problems) -> Study:
        """The study of other people too. This job's own stay in it, so that a draw without any run is no error."""
        study = self.study
        preference = replace(prefer(self.settings, self.source), format=study.format, space=study.space_name)
        everyone = sorted({*labels, *study.tasks})
        return check_study(
            study.index, everyone, self.settings, label_map=study.label_map, preference=preference, problems=problems
        )

    @cached_property
    def sample(self) -> Study:
        """The people that a basis is built from: a seeded sample of the whole study, never one job's own people."""
        settings, size, problems = self.settings, self.settings.networks.template_size, Problems()
        labels = choose_participants(self.study.index, settings.selection.participant_label if self.at_group else ())
        order = [labels[i] for i in np.random.default_rng(settings.decoding.random_seed).permutation(len(labels))]
        # Some of them may have no run to give, so more are drawn until there are enough.
        for n_drawn in range(size, len(order) + size, size):
            sample = (self.study if self.at_group else self.check_others(order[:n_drawn], problems)).of(order[:n_drawn])
            problems.raise_any()
            if len(sample.tasks) >= size:
                break
        return sample.of([label for label in order if label in sample.tasks][:size])
