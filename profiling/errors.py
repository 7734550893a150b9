"""The two failures that reach the user as one message, with no traceback."""


class InputError(Exception):
    """The user's input is wrong. The message names the cause and the mend. Exit status 2."""


class RunError(Exception):
    """The work failed for a known reason. The message names it and the mend. Exit status 1."""


def damaged(path: object, reason: object) -> InputError:
    """For a file that its run can make again."""
    mend = "Put back a copy, or delete it and run the run's command."
    return InputError(f"{path} is damaged ({reason}). {mend}")
