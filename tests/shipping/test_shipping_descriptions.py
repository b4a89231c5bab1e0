"""The files that describe the package agree with it."""

import ast
import re
import shlex
import sys
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from describe_options import render_files
from fetch_templates import fetch_templates
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from shipped import BIN, ROOT, make_environment, run
from studies import read_metrics, write, write_tiny

from bids_decode.cli import build_parser
from bids_decode.settings import list_options
from bids_decode.spaces import library
from bids_decode.version import __version__

DESCRIPTOR = ROOT / "boutiques.json"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def bosh(home, *arguments):
    return run(BIN / "bosh", *arguments, env=make_environment(HOME=home), cwd=home)


def test_generated_files_are_current():
    stale = [path.name for path, text in render_files().items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "Run `make generated`."


def test_the_descriptor_is_valid(tmp_path):
    assert bosh(tmp_path, "validate", DESCRIPTOR).strip() == "OK"


def choose_value(option):
    """The least number, since a 0 is easily lost, and text with a space."""
    declared = option.declaration
    numbers = {bool: True, int: declared.minimum or 0, float: declared.minimum or 0}
    value = next(iter([*declared.choices, *declared.words]), numbers.get(declared.kind, "two words"))
    return [value, value] if declared.many else value


def test_every_option_reaches_the_parser_through_boutiques(tmp_path):
    given = {"bids_dir": "a study", "output_dir": "out", "analysis_level": "group", "config": "options.toml"}
    given |= {option.name: choose_value(option) for option in list_options()}
    command = bosh(tmp_path, "exec", "simulate", DESCRIPTOR, "-i", write(tmp_path / "invocation.json", given))
    parsed = build_parser().parse_args(shlex.split(command.partition("bids_decode ")[2]))
    assert vars(parsed) == {name: str(value) if type(value) is int else value for name, value in given.items()}


def test_boutiques_launches_the_command(tmp_path):
    write_tiny(tmp_path / "a study", people=("01", "02", "03"))
    given = {"bids_dir": "a study", "output_dir": "the results", "analysis_level": "group", "nprocs": 1}
    given |= {"participant_label": ["01", "03"], "features": "voxels", "decoder": "linear", "folds": 2}
    invocation = write(tmp_path / "invocation.json", given | {"no_explanation": True, "dry_run": False})
    bosh(tmp_path, "exec", "launch", "--skip-data-collection", DESCRIPTOR, invocation)
    assert "accuracy" in read_metrics(tmp_path / "the results")
    assert sorted(path.name for path in tmp_path.glob("the results/sub-*.html")) == ["sub-01.html", "sub-03.html"]


def test_the_citation_and_changelog_name_this_version():
    assert f"\nversion: {__version__}\n" in (ROOT / "CITATION.cff").read_text()
    assert f"\n## {__version__}" in (ROOT / "CHANGELOG.md").read_text()


def test_the_dependencies_are_what_the_source_imports():
    modules = set()
    for path in (ROOT / "bids_decode").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                modules |= {getattr(node, "module", alias.name).partition(".")[0] for alias in node.names}
    providers = metadata.packages_distributions()
    used = {canonicalize_name(providers[name][0]) for name in modules - sys.stdlib_module_names - {"bids_decode"}}
    assert used == {Requirement(line).name for line in PROJECT["dependencies"]}


def test_the_lock_satisfies_every_requirement():
    pins = re.findall(r"^([\w.-]+)==([\w.]+)$", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
    locked = {canonicalize_name(name): version for name, version in pins}
    for lines in (PROJECT["dependencies"], *PROJECT["optional-dependencies"].values()):
        for requirement in map(Requirement, lines):
            assert locked[requirement.name] in requirement.specifier, "Run `make lock`."


@pytest.mark.parametrize(
    ("name", "version", "reason"),
    [
        ("pybids", "0.19.0", "it lacks an entity that file names are parsed for"),
        ("templateflow", "25.1.0", "its downloads fail on Python 3.11"),
        ("pandas", "2.2.3", "nilearn refuses it"),
        ("jinja2", "3.1.5", "nilearn refuses it"),
    ],
)
def test_versions_that_do_not_work_are_not_allowed(name, version, reason):
    (requirement,) = (found for found in map(Requirement, PROJECT["dependencies"]) if found.name == name)
    assert version not in requirement.specifier, reason


def test_templateflow_lists_every_file_that_the_image_fetches(tmp_path, monkeypatch, capsys):
    skeleton = metadata.distribution("templateflow").locate_file("templateflow/conf/templateflow-skel.zip")
    with zipfile.ZipFile(skeleton) as archive:
        for name in archive.namelist():
            if name.endswith((".nii.gz", ".surf.gii")):
                write(tmp_path / name, "downloaded")
    monkeypatch.setattr(library, "_is_whole", Path.is_file)
    monkeypatch.setenv("TEMPLATEFLOW_HOME", str(tmp_path))
    monkeypatch.setitem(sys.modules, "templateflow", None)  # so that a missing file fails and is not downloaded
    fetch_templates()
    fetched = capsys.readouterr().out.splitlines()
    assert len(set(fetched)) == len(fetched) > 2 * len(library.MESHES)
    assert all(Path(path).is_file() for path in fetched)
