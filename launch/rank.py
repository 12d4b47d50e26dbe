"""Runs a rank's script as `python script.py` would, and keeps the node informed of what it cannot see from outside.

It imports nothing of the package, so a script that never does is served alike.
"""

import atexit
import builtins
import faulthandler
import os
import sys
from importlib.machinery import SourceFileLoader
from signal import SIGURG

# "SOCKET:FILE:PID": descriptors for notices and for stacks, and the one process that may use them.
CHANNEL = "PADDLE_DIST_CHANNEL"
FAILED_AT = "Exception (most recent call first):"  # heads a traceback, written in faulthandler's form
STACK_SIGNAL = SIGURG  # ignored by default, so it harms no rank that cannot answer


def _channel() -> list[int]:
    numbers = [int(word) for word in os.environ.get(CHANNEL, "").split(":") if word.isdecimal()]
    return numbers[:2] if numbers[2:] == [os.getpid()] else []


def _write(which: int, text: str) -> None:
    if channel := _channel():
        try:  # noqa: SIM105 (every rank would pay for importing contextlib)
            os.write(channel[which], text.encode(errors="backslashreplace"))
        except OSError:
            pass


def tell(notice: str) -> None:
    """Sends the node one of the notices that `messages.Notice` lists. Without our launcher it does nothing."""
    _write(0, notice)


def _become_script() -> dict[str, object]:
    os.environ[CHANNEL] += f":{os.getpid()}"
    faulthandler.register(STACK_SIGNAL, _channel()[1])
    del sys.argv[0]
    path = os.path.join(os.getcwd(), sys.argv[0])
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    main = sys.modules["__main__"] = type(sys)("__main__")
    loader = SourceFileLoader("__main__", path)
    vars(main).update(__file__=path, __loader__=loader, __cached__=None, __builtins__=builtins)
    if sys.version_info < (3, 14):
        main.__annotations__ = {}
    return vars(main)


def _announce_end(error: BaseException | None) -> None:
    if error is None:
        tell("returned")
    elif isinstance(error, SystemExit):
        tell(f"exiting {error.code % 256 if isinstance(error.code, int) else int(error.code is not None)}")
    else:
        frames, entry = [], error.__traceback__
        while entry:
            code = entry.tb_frame.f_code
            frames.append(f'  File "{code.co_filename}", line {entry.tb_lineno} in {code.co_name}\n')
            entry = entry.tb_next
        _write(1, f"{FAILED_AT}\n" + "".join(frames[:-101:-1]))
        tell(f"exiting {130 if isinstance(error, KeyboardInterrupt) else 1}")
    atexit.register(tell, "joined")  # the last one registered runs first, once Python has joined the threads


if __name__ == "__main__":
    _script = _become_script()
    _path = str(_script["__file__"])
    try:
        if _path.endswith((".pyc", ".pyz", ".zip")):
            __import__("runpy").run_path(_path, run_name="__main__")
        else:
            with open(_path, "rb") as _file:
                _source = _file.read()
            exec(compile(_source, _path, "exec"), _script)
    except BaseException as _error:
        # A bare `raise` at the top level adds no frame, so the traceback is the script's own.
        _announce_end(_error.with_traceback(_error.__traceback__ and _error.__traceback__.tb_next))
        raise
    _announce_end(None)
