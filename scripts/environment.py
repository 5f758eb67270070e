"""Runs a module in the project's virtual environment, .venv, which is made on first use."""

import os
import signal
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def install(extras, optional):
    """Install darkpy with these extras, unless that was done for this setup.cfg in this place."""
    stamp = VENV / f"installed-{extras}"
    wanted = os.fsencode(ROOT) + (ROOT / "setup.cfg").read_bytes()
    if PYTHON.exists() and stamp.exists() and stamp.read_bytes() == wanted:
        return
    if sys.version_info < (3, 10):  # noqa: UP036 (this file runs before pip can check)
        sys.exit("error: darkpy needs Python 3.10 or later")
    print(f"Installing darkpy's dependencies into {VENV}; this happens once.", file=sys.stderr)
    venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    installed = from_wheels(extras)
    if optional and not installed:
        print(f"Trying the extras ({extras}) one at a time.", file=sys.stderr)
        installed = pip("--prefer-binary", "--editable", ".")
        for extra in extras.split(",") if installed else ():
            if not from_wheels(extra):
                print(f"Going on without the extra `{extra}`.", file=sys.stderr)
    if not installed:
        sys.exit("error: pip could not install the dependencies; its message is above")
    stamp.write_bytes(wanted)


def from_wheels(extras):
    """Wheels need no compiler."""
    return pip("--only-binary=:all:", "--editable", f".[{extras}]")


def pip(*arguments):
    command = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    return subprocess.call([*command, *arguments], cwd=ROOT, stdout=sys.stderr) == 0


def run(module, extras, optional=False):
    install(extras, optional)
    command = [str(PYTHON), "-m", module, *sys.argv[1:]]
    if os.name == "nt":  # which has no true exec
        signal.signal(signal.SIGINT, lambda *_: None)  # the program gets Ctrl-C too, and saves
        sys.exit(subprocess.call(command))
    os.execv(PYTHON, command)  # so that signals reach the program itself
