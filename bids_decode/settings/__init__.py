"""Every option, declared once in a frozen dataclass. Each stage takes only its own section."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from bids_decode.errors import UnknownLevelError
from bids_decode.settings.attention import AttentionOptions
from bids_decode.settings.conflicts import choose_features, find_conflicts, refuse
from bids_decode.settings.declare import Declaration, spell
from bids_decode.settings.decoders import DECODERS, DEFAULT_DECODER, DecoderSpec
from bids_decode.settings.networks import NetworkOptions
from bids_decode.settings.run import Decoding, Execution
from bids_decode.settings.sequence import SequenceOptions
from bids_decode.settings.study import Cleaning, FeatureOptions, Labelling, Selection

LEVELS = ("participant", "group")


@dataclass(frozen=True, kw_only=True)
class Settings:
    selection: Selection = field(default_factory=Selection)
    features: FeatureOptions = field(default_factory=FeatureOptions)
    networks: NetworkOptions = field(default_factory=NetworkOptions)
    cleaning: Cleaning = field(default_factory=Cleaning)
    labelling: Labelling = field(default_factory=Labelling)
    decoding: Decoding = field(default_factory=Decoding)
    sequence: SequenceOptions = field(default_factory=SequenceOptions)
    attention: AttentionOptions = field(default_factory=AttentionOptions)
    execution: Execution = field(default_factory=Execution)
    given: frozenset[str] = frozenset()  # options that the user set, even if to the default

    @classmethod
    def from_options(cls, level: str = "group", /, **given: Any) -> Self:
        """Settings from options named as on the command line. Every fault is reported together."""
        if level not in LEVELS:
            raise UnknownLevelError(f"The analysis level is 'participant' or 'group', not {level!r}.")
        known = {option.name: option for option in list_options()}
        values: dict[str, dict[str, Any]] = {section.name: {} for section in fields(cls)}
        faults = []
        for name, value in given.items():
            if name not in known:
                faults.append(explain_unknown(name))
            elif value is not None:
                try:
                    values[known[name].section][name] = known[name].declaration.read(value)
                except ValueError as error:
                    faults.append(f"{spell(name)} {error}.")
        settings = cls(**{name: section(**values[name]) for name, section in list_sections().items()})
        settings = replace(settings, given=frozenset(name for own in values.values() for name in own))
        refuse(faults or find_conflicts(settings.as_options(), settings.changed(), level))
        return settings

    def with_options(self, **values: Any) -> Self:
        settings = self
        for name, section in list_sections().items():
            own = {option.name: values[option.name] for option in fields(section) if option.name in values}
            settings = replace(settings, **{name: replace(getattr(settings, name), **own)})
        return settings

    def as_options(self) -> dict[str, Any]:
        """Every value by its name, with the few that the data or a model decide."""
        return {name: value for section in list_sections() for name, value in vars(getattr(self, section)).items()}

    def changed(self) -> dict[str, str]:
        """The section of each option that the user set to something other than its default."""
        values = self.as_options()
        return {o.name: o.section for o in list_options() if o.name in self.given and values[o.name] != o.default}

    @property
    def decoder(self) -> DecoderSpec:
        return DECODERS[self.decoding.decoder or DEFAULT_DECODER]

    def for_trials(self) -> Self:
        """The settings of the trial decoder that runs beside another."""
        plain = replace(self, sequence=SequenceOptions(), attention=AttentionOptions())
        return plain.with_options(decoder="trials", fine_tune=None)

    def for_voxels(self) -> Self:
        """The settings that give each trial's estimate in every voxel or vertex."""
        plain = replace(self.for_trials(), networks=NetworkOptions(template_size=self.networks.template_size))
        return plain.with_options(features="voxels", atlas=None, template=None, causal=False, no_explanation=True)

    def choose_features(self, format: str) -> str:
        """The kind of features that is read from data in this format."""
        return choose_features(self.as_options(), format)


@dataclass(frozen=True)
class Option:
    name: str
    section: str
    default: Any
    declaration: Declaration


def list_sections() -> dict[str, Any]:
    return {section.name: section.default_factory for section in fields(Settings) if section.name != "given"}


def list_options() -> Iterator[Option]:
    for section, options in list_sections().items():
        for option in fields(options):
            if "option" in option.metadata:
                yield Option(option.name, section, option.default, option.metadata["option"])


def explain_unknown(name: str) -> str:
    guess = difflib.get_close_matches(name, [option.name for option in list_options()], n=1)
    return f"{spell(name)} is no option" + (f"; try {spell(guess[0])}." if guess else ".")
