"""These two errors reach the user as a single message, with no traceback."""


class InputError(Exception):
    """The user's input is wrong. The message gives the cause and the fix. The exit status is 2."""


class RunError(Exception):
    """The work failed for a known reason.

    The message gives the reason and the fix. The exit status is 1.
    """


def damaged(path: object, reason: object) -> InputError:
    """Return the error for a damaged file that its run can make again."""
    mend = "Restore it from a copy, or delete it and repeat the command that made the run."
    return InputError(f"{path} is damaged ({reason}). {mend}")
