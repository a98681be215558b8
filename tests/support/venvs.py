"""Virtualenvs for packages that must not share one: other instrumentors, frameworks, old SDKs."""

import fcntl
import hashlib
import shutil
import sys

from tests.support.programs import CACHE, ROOT, require_program, run

GREEN_THREADS = {
    "gevent": "import gevent.monkey; gevent.monkey.patch_all()",
    "eventlet": "import eventlet; eventlet.monkey_patch()",
}


def cached_venv(name, *requirements, extras=""):
    """The bin folder of a virtualenv with these requirements and this checkout, editable.

    `extras` names the project's own, as in "all" or "openai,distro". The virtualenv is built
    once, and again when the requirements or pyproject.toml change.
    """
    uv = require_program("uv")
    checkout = hashlib.sha256(f"{ROOT} {sys.version}".encode()).hexdigest()[:8]
    folder = CACHE / "venvs" / f"{name}-{checkout}"
    project = f"{ROOT}[{extras}]" if extras else str(ROOT)
    recipe = "\n".join([project, *requirements, (ROOT / "pyproject.toml").read_text()])
    stamp = folder / "recipe.txt"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (folder.parent / f"{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != recipe:
            shutil.rmtree(folder, ignore_errors=True)
            run(uv, "venv", "--python", sys.executable, folder)
            install = "pip", "install", "--compile-bytecode", "--python", folder
            run(uv, *install, "--editable", project, *requirements)
            stamp.write_text(recipe)
    return folder / "bin"


def python_on(scheduler):
    """The Python to run a program with, and the line that must come first in it."""
    if scheduler not in GREEN_THREADS:
        return sys.executable, ""
    folder = cached_venv("green", *GREEN_THREADS, extras="openai,store")
    return folder / "python", GREEN_THREADS[scheduler]
