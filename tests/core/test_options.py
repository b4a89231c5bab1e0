import subprocess
import sys

import pytest
from studies import write

from bids_decode import cli
from bids_decode.errors import UsageError
from bids_decode.settings import Settings


@pytest.fixture
def parse(monkeypatch):
    def parse(*options):
        seen = []
        monkeypatch.setattr("bids_decode.pipeline.levels.run_level", lambda *arguments: seen.append(arguments[-1]))
        assert cli.main(["in", "out", "group", *map(str, options)]) == 0
        return seen[0]

    return parse


def test_the_spellings_that_users_know(parse):
    settings = parse(
        "--participant_label", "a_1", "2", "--n_cpus=3", "--task-id", "x", "--skip_bids_validator", "--lag", "auto"
    )
    assert settings.selection.participant_label == ("a_1", "2")
    assert (settings.execution.nprocs, settings.selection.task, settings.labelling.lag) == (3, ("x",), "auto")


def test_the_command_line_wins_over_the_config_file(parse, tmp_path):
    config = write(tmp_path / "c.toml", 'lag = 4\nfolds = 3\nparticipant-label = ["01"]\ncausal = true')
    settings = parse("--config", config, "--folds", "7")
    assert settings == Settings.from_options(lag=4, folds=7, participant_label="01", causal=True)


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["in"], 64, "required"),
        (["in", "out", "everyone"], 17, "'participant' or 'group'"),
        (["in", "out", "group", "--nonsense"], 64, "is no option"),
        (["in", "out", "group", "--lag", "nan"], 64, "needs a number or 'auto'"),
        (["in", "out", "group", "--lag", "6000"], 64, "at most 30"),
        (["in", "out", "group", "--decoder", "svm"], 64, "one of lstm"),
        (["in", "out", "participant", "--fold", "1"], 64, "group level"),
        (["no such folder", "out", "group"], 66, "not a readable folder"),
    ],
)
def test_exit_codes(capsys, arguments, code, message):
    assert cli.main(arguments) == code
    assert message in capsys.readouterr().err


def test_every_conflict_is_reported_at_once():
    with pytest.raises(UsageError) as error:
        Settings.from_options(decoder="linear", stem="3d", features="atlas", causal=True, denoise="acompcor")
    assert all(name in str(error.value) for name in ("--stem", "--atlas", "--denoise"))


def test_help_imports_nothing_heavy():
    code = "import sys, bids_decode.cli as c; c.build_parser().format_help(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "torch", "pandas", "bids"} & set(loaded)


def test_checking_a_study_imports_no_library_that_only_the_work_needs():
    code = "import sys, bids_decode.pipeline.levels; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "sklearn", "nilearn", "scipy.stats", "matplotlib"} & set(loaded)
