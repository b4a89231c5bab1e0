"""The manual's links lead somewhere, and its options and commands are the program's."""

import re
import shlex

import pytest
from shipped import ROOT

from bids_decode.cli import POSITIONALS, build_parser
from bids_decode.settings import Settings

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
# Options of Docker, Apptainer, pip and the benchmarks that the text names on their own.
OF_OTHER_PROGRAMS = {"--cleanenv", "--cpus", "--gpus", "--memory", "--nv", "--user", "--parts", "--quick"}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def read_prose(page):
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


def list_anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.+)$", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", read_prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken.append(link)
    assert not broken


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)", read_prose(ROOT / "README.md")))
    assert listed == {page.name for page in (ROOT / "docs").glob("*.md")}


@each_page
def test_named_options_exist(page):
    spans = [span for span in re.findall(r"`([^`]+)`", read_prose(page)) if span.startswith("--")]
    named = {option for span in spans for option in re.findall(r"--[a-z][\w-]*", span)}
    assert named - OF_OTHER_PROGRAMS <= set(re.findall(r"--[\w-]+", build_parser().format_help()))


def test_printed_commands_have_no_unknown_or_conflicting_options():
    code = "\n".join(block for page in PAGES for block in CODE_BLOCK.findall(page.read_text(encoding="utf-8")))
    commands = re.findall(
        r"bids_decode (\S+ \S+ (?:group|participant)(?: .*)?)$", code.replace("\\\n", ""), re.MULTILINE
    )
    assert len(commands) > 20
    for command in commands:
        options = vars(build_parser().parse_args(shlex.split(command, comments=True)))
        *_, level = (options.pop(name) for name in POSITIONALS)
        Settings.from_options(level, **options)
