"""Arguments that several commands share."""

import ast
import importlib.util
import json
import math
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from rltrace import phases
from rltrace.errors import UserError

RUNS = Path("rltrace-runs")

# All that follows SCRIPT belongs to the script.
PASS_THROUGH = {"allow_interspersed_args": False, "ignore_unknown_options": True}

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead.")
output_option = click.option(
    "-o", "--output", type=click.Path(path_type=Path), metavar="DIR",
    help=f"A new directory for the results.  [default: {RUNS}/<time>-<script>]",
)  # fmt: skip


all_frames_option = click.option(
    "--all-frames", is_flag=True, help="Keep Ray's, RLlib's and torch's frames in stacks."
)
job_option = click.option(
    "--job", type=int, metavar="PID", help="Which job, if several are running: any of its pids."
)
training_option = click.option(
    "--training", metavar="NAME", help="Which one, in a run with several trials or algorithms."
)


class Count(click.ParamType):  # type: ignore[type-arg]
    name = "N"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        try:
            count = float(value)
        except ValueError:
            count = math.nan
        if not (count >= 1 and count.is_integer()):
            self.fail(f"{value!r} is not a whole number from 1 up", param, ctx)
        return int(count)


class Amount(click.FloatRange):
    """click lets `nan` through any range."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(amount := super().convert(value, param, ctx)):
            self.fail(f"{value!r} is not a number", param, ctx)
        return amount


class Percentage(Amount):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(str(value).removesuffix("%"), param, ctx)


def parse_settings(assignments: Iterable[str]) -> dict[str, Any]:
    settings = {}
    for assignment in assignments:
        key, _, text = (part.strip() for part in assignment.partition("="))
        if not key or not text:
            raise UserError(
                f"{assignment!r} is no setting; write KEY=VALUE, as in num_env_runners=4"
            )
        settings[_spelled(key, text)] = _value(text)
    return settings


def _spelled(key: str, value: str) -> str:
    """As rltrace or RLlib spells it. A span's name, and what follows a dot, are the user's own."""
    if key.lower() in phases.BUILT_IN:
        return key.lower()
    if re.fullmatch(r"[\d.e+-]+[x×]", value, re.IGNORECASE):
        return key
    name, dot, member = key.partition(".")
    return name.lower().replace("-", "_") + dot + member


def _value(text: str) -> Any:
    words = {"true": True, "false": False, "none": None, "null": None}
    if text.lower() in words:
        return words[text.lower()]
    try:
        value = json.loads(json.dumps(ast.literal_eval(text), allow_nan=False))
    except (ValueError, SyntaxError, TypeError):
        return text
    # 1e4 is how people write a count.
    is_count = isinstance(value, float) and value.is_integer() and "e" in text.lower()
    return int(value) if is_count else value


def claim_directory(output: Path | None, name: str) -> Path:
    """A new run directory, spelled as briefly as it can be from here."""
    from rltrace.capture import rundir

    directory = rundir.create(output.expanduser()) if output else rundir.create_under(RUNS, name)
    here = Path.cwd()
    return directory.relative_to(here) if directory.is_relative_to(here) else directory


def find_run(given: Path | None) -> Path:
    """The run directory that was named, or one of whose files was; otherwise the newest."""
    from rltrace import records
    from rltrace.model.read import newest_run

    if given is None:
        return newest_run(RUNS)
    given = given.expanduser()
    is_member = given.is_file() or given.name == records.RAW
    return given.parent if is_member and (given.parent / records.RAW).is_dir() else given


def split_program(words: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """What Python is to run, checked, and its arguments."""
    if not words or words == ("-m",):
        raise UserError("nothing to run; name a script or -m MODULE, as in `rltrace run train.py`")
    if words[0] == "-m":
        _check_module(words[1])
        return words[:2], words[2:]
    if words[0].startswith("-"):
        raise click.NoSuchOption(words[0], ctx=click.get_current_context())
    script = Path(words[0])
    if not script.exists():
        if script.name.startswith("python") and len(words) > 1:
            raise UserError(f"leave out `{words[0]}`: rltrace runs the script with its own Python")
        raise UserError(f"{script} does not exist; check the path, or use -m for a module")
    if script.is_dir() and not (script / "__main__.py").exists():
        raise UserError(f"{script} is a directory without __main__.py; name the script in it")
    if not os.access(script, os.R_OK):
        raise UserError(f"{script} cannot be read; check its permissions")
    return words[:1], words[1:]


def _check_module(name: str) -> None:
    """Without importing its packages, which could take long and have effects."""
    sys.path.insert(0, str(Path.cwd()))
    try:
        package = name.partition(".")[0]
        found = bool(package) and importlib.util.find_spec(package) is not None
    finally:
        del sys.path[0]
    if not found:
        raise UserError(
            f"no module named {name!r}; install it, or run from the directory that has it"
        )
