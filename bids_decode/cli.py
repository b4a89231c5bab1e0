"""The command line: arguments to settings, and errors to exit codes."""

import argparse
import logging
import shlex
import signal
import sys
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from bids_decode.errors import IO_ERROR_CODE, MissingInputError, UsageError, UserError
from bids_decode.settings import Option, Settings, explain_unknown, list_options, list_sections
from bids_decode.settings.declare import spell
from bids_decode.version import __version__

DESCRIPTION = (
    "Decode fMRI (MVPA): predict each trial's condition and each volume's state, and map where conditions differ."
)
POSITIONALS = {
    "bids_dir": "the raw BIDS dataset or its preprocessed derivatives; either leads to the other",
    "output_dir": "folder for the results",
    "analysis_level": "'group' does everything; 'participant' prepares or predicts the chosen people",
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # argparse would exit with 2, which the BIDS execution specification reserves.
        raise UsageError(f"{message}. See bids_decode --help.")


def build_parser() -> Parser:
    parser = Parser(
        prog="bids_decode",
        usage="bids_decode BIDS_DIR OUTPUT_DIR {participant,group} [options]",
        description=DESCRIPTION,
        epilog="Options take hyphens or underscores.",
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    for name, text in POSITIONALS.items():
        parser.add_argument(name, metavar=name.upper(), help=text)
    parser.add_argument("--version", action="version", version=f"bids_decode {__version__}")
    parser.add_argument("--config", metavar="FILE", help="TOML file of options; the command line wins")
    groups = {name: parser.add_argument_group(section.__doc__) for name, section in list_sections().items()}
    for option in list_options():
        names = map(spell, [option.name, *option.declaration.aliases])
        groups[option.section].add_argument(*names, help=describe(option), **_argparse_keywords(option))
    return parser


def describe(option: Option) -> str:
    has_default = option.default not in (None, ()) and option.declaration.kind is not bool
    return option.declaration.help + (f" (default: {option.default})" if has_default else "")


def _argparse_keywords(option: Option) -> dict[str, Any]:
    declared = option.declaration
    if declared.kind is bool:
        return {"action": "store_true"}
    metavar = declared.metavar or {int: "N", float: "X", Path: "PATH"}.get(declared.kind, "NAME")
    keywords = {"metavar": "{" + ",".join(declared.choices) + "}" if declared.choices else metavar}
    return keywords | ({"nargs": "+", "action": "extend"} if declared.many else {})


def _hyphenate(argument: str) -> str:
    name, equals, value = argument.partition("=")
    return name.replace("_", "-") + equals + value if name.startswith("--") else argument


def _read_config(path: Path) -> dict[str, Any]:
    try:
        options = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise MissingInputError(f"--config {path} cannot be read: {error.strerror}.") from error
    except ValueError as error:
        raise UsageError(f"--config {path} is not TOML in UTF-8: {error}.") from error
    return {name.replace("-", "_"): value for name, value in options.items()}


def _run(arguments: Sequence[str]) -> None:
    parsed, unknown = build_parser().parse_known_args([_hyphenate(argument) for argument in arguments])
    if unknown:
        name = unknown[0].removeprefix("--").partition("=")[0].replace("-", "_")
        raise UsageError(
            explain_unknown(name) if unknown[0].startswith("--") else f"{unknown[0]} belongs to no option."
        )
    given = vars(parsed)
    bids_dir, output_dir, level = (given.pop(name) for name in POSITIONALS)
    if "config" in given:
        given = _read_config(Path(given.pop("config"))) | given
    settings = Settings.from_options(level, **given)

    from bids_decode.pipeline.levels import run_level  # after parsing, so that --help is instant

    run_level(Path(bids_dir), Path(output_dir), level, settings)


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    logger, console = logging.getLogger("bids_decode"), logging.StreamHandler()
    console.setLevel(logging.INFO)
    logger.addHandler(console)
    # A scheduler's SIGTERM unwinds like Ctrl-C, so that temporary files go and workers stop.
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        _run(arguments)
    except UserError as error:
        print(f"bids_decode: error: {error}", file=sys.stderr)
        if error.remedy:
            print(f"For example:\n{shlex.join(['bids_decode', *arguments, *error.remedy])}", file=sys.stderr)
        return error.exit_code
    except OSError as error:
        print(f"bids_decode: error: {error}. Finished results are kept for the next call.", file=sys.stderr)
        return IO_ERROR_CODE
    except KeyboardInterrupt:
        print("bids_decode: stopped. Finished results are kept, and the same call resumes.", file=sys.stderr)
        return 128 + signal.SIGINT
    finally:
        signal.signal(signal.SIGTERM, previous)
        logger.removeHandler(console)
    return 0
