"""The program of a role that is a function. It runs as a script, so that it starts quickly."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import os
import pickle
import sys
from types import ModuleType

FOLDER = "PSRUN_CALL"
IMPORTING = "PSRUN_IMPORTING"
# multiprocessing's name for a script that is loaded without being run.
MAIN = "__mp_main__"


def importable(name: str, file: str) -> bool:
    try:
        spec = importlib.util.find_spec(name)
    except ImportError:
        return False
    if not spec or not spec.origin:
        return False
    return not spec.has_location or os.path.realpath(spec.origin) == os.path.realpath(file)


def load(name: str, file: str, package: str | None) -> None:
    if name != "__main__" and (name in sys.modules or importable(name, file)):
        importlib.import_module(name)
        return
    module = ModuleType(MAIN if name == "__main__" else name)
    module.__file__, module.__package__ = file, package
    sys.modules[name] = sys.modules[module.__name__] = module
    # pickle looks for the top package too, which pytest's importlib mode makes up.
    top = name.partition(".")[0]
    sys.modules.setdefault(top, ModuleType(top))
    with open(file, "rb") as source:
        code = compile(source.read(), file, "exec", dont_inherit=True)
    exec(code, vars(module))


def main() -> None:
    folder = os.environ.pop(FOLDER)
    if not os.path.isdir(folder):
        sys.exit(f"{folder} is not on this host; a function needs a log_dir that all hosts share")
    outcome = os.path.join(folder, os.environ["PSRUN_NAME"] + ".value")
    with contextlib.suppress(FileNotFoundError):
        os.remove(outcome)  # An earlier attempt's.
    with open(os.path.join(folder, "call"), "rb") as file:
        sys.path[:], sys.argv[:], modules, call = pickle.load(file)

    os.environ[IMPORTING] = "1"
    for name, (path, package) in modules.items():
        load(name, path, package)
    del os.environ[IMPORTING]
    try:
        function, arguments = pickle.loads(call)
    except AttributeError as error:
        sys.exit(f'{error}; define it outside `if __name__ == "__main__":`')

    value = function(*arguments)
    try:
        packed = pickle.dumps(value)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        sys.exit(f"cannot send the function's value back: {error}; return what can be pickled")
    with open(outcome + ".part", "wb") as part:
        part.write(packed)
    os.replace(part.name, outcome)


if __name__ == "__main__":
    main()
