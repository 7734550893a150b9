"""Call a function in a fresh Python process, so that a crashing runtime loses only that call."""

import importlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeVar, cast

from profiling.errors import InputError, RunError
from profiling.files import write_json

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# The child takes the parent's import path, so it finds this package inside device.pyz too.
_START = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from profiling.child import answer; answer(sys.argv[1])"
)


def in_child(
    function: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
) -> Result:
    """Call `function` in a child process, and raise RunError if it fails.

    The function must be defined at module level, and its arguments and result must suit JSON.
    """
    request = {
        "module": function.__module__,
        "name": function.__name__,
        "args": args,
        "kwargs": kwargs,
    }
    with tempfile.TemporaryDirectory() as folder:
        # Runtimes may print anything to stdout, so the reply is passed in a file.
        reply_path = Path(folder, "reply.json")
        process = subprocess.run(
            [sys.executable, "-c", _START, str(reply_path), *map(str, sys.path)],
            input=json.dumps(request),
            capture_output=True,
            text=True,
            errors="replace",
        )
        if not reply_path.exists():
            code = process.returncode
            how = f"was ended by signal {-code}" if code < 0 else f"failed with status {code}"
            last_words = " ".join(process.stderr.strip().splitlines()[-3:])
            raise RunError(f"The runtime's process {how}. {last_words}".strip())
        reply = json.loads(reply_path.read_bytes())
    if "error" in reply:
        raise RunError(reply["error"])
    return cast(Result, reply["result"])


def answer(reply_path: str) -> None:
    """Run in the child: read the request of `in_child` from stdin, and write the reply."""
    request = json.load(sys.stdin)
    function = getattr(importlib.import_module(request["module"]), request["name"])
    try:
        reply = {"result": function(*request["args"], **request["kwargs"])}
    except (InputError, RunError) as error:
        reply = {"error": str(error)}
    write_json(Path(reply_path), reply)
