"""Errors that a user can mend, each with its exit code from the BIDS execution specification."""


class UserError(Exception):
    """Shown as a message with no traceback: say what was found, what is needed and what to do."""

    exit_code = 1
    remedy: tuple[str, ...] = ()  # arguments that would mend the command


class NotBidsError(UserError):
    exit_code = 16


class UnknownLevelError(UserError):
    exit_code = 17


class NothingMatchedError(UserError):
    exit_code = 18


class UsageError(UserError, ValueError):
    exit_code = 64


class DataError(UserError, ValueError):
    exit_code = 65


class MissingInputError(UserError):
    exit_code = 66


class OutputError(UserError):
    exit_code = 73


IO_ERROR_CODE = 74
