"""Run configurations for VS Code and PyCharm."""

import json
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.sax.saxutils import quoteattr

from rltrace.errors import UserError

NAME = "rltrace: current file"

LAUNCH = {
    "name": NAME,
    "type": "debugpy",
    "request": "launch",
    "module": "rltrace",
    "args": ["run", "${file}"],
    "console": "integratedTerminal",
    "noDebug": True,
    "subProcess": True,  # Without noDebug, this lets breakpoints in the script hit.
}
TASK = {
    "label": NAME,
    "type": "process",
    "command": "${command:python.interpreterPath}",
    "args": ["-m", "rltrace", "run", "${file}"],
    "problemMatcher": {
        "owner": "rltrace",
        "source": "rltrace",
        "fileLocation": "absolute",
        "pattern": {
            "regexp": r"^(.+?):(\d+): (warning): (.+) \[([a-z-]+)\]$",
            "file": 1, "line": 2, "severity": 3, "message": 4, "code": 5,
        },
    },
}  # fmt: skip
PYCHARM = """\
<component name="ProjectRunConfigurationManager">
  <configuration default="false" name="{name}" type="PythonConfigurationType" factoryName="Python">
    <module name={module} />
    <option name="IS_MODULE_SDK" value="true" />
    <option name="WORKING_DIRECTORY" value="$PROJECT_DIR$" />
    <option name="MODULE_MODE" value="true" />
    <option name="SCRIPT_NAME" value="rltrace" />
    <option name="PARAMETERS" value="run &quot;$FilePath$&quot;" />
    <method v="2" />
  </configuration>
</component>
"""

# VS Code's JSON may hold comments and trailing commas, so entries are spliced in, not re-saved.
TOKEN = re.compile(r'//[^\r\n]*|/\*.*?\*/|(?P<code>"(?:\\.|[^"\\])*"|[^\s\ufeff])', re.DOTALL)


def vscode(project: Path) -> Iterator[str]:
    yield _add_entry(project / ".vscode" / "launch.json", "0.2.0", "configurations", LAUNCH)
    yield _add_entry(project / ".vscode" / "tasks.json", "2.0.0", "tasks", TASK)
    yield f'Open a script, then Terminal > Run Task > "{NAME}".'


def pycharm(project: Path) -> Iterator[str]:
    file = project / ".idea" / "runConfigurations" / "rltrace_current_file.xml"
    module = next(
        (each.stem for each in sorted(project.glob(".idea/*.iml"))), project.resolve().name
    )
    if file.exists():
        yield f"{file} is already there"
    else:
        _write(file, PYCHARM.format(name=NAME, module=quoteattr(module)))
        yield f"wrote {file}"
    yield f'Open a script, choose "{NAME}" beside the Run button, and run it.'


def _add_entry(file: Path, version: str, key: str, entry: dict[str, Any]) -> str:
    try:
        text = file.read_bytes().decode(errors="surrogateescape") if file.exists() else ""
    except OSError as error:
        raise UserError(f"cannot read {file} ({error.strerror}); check its permissions") from error
    shown = json.dumps(entry, indent=4)
    tokens = [token for token in TOKEN.finditer(text) if token["code"]]
    code = "".join(token["code"] for token in tokens)
    if any(f'"{field}":{json.dumps(NAME)}' in code for field in ("name", "label")):
        return f"{file} already has it"
    if not tokens:  # Nothing, or only comments.
        changed = (
            text
            + "\n" * bool(text.strip())
            + json.dumps({"version": version, key: [entry]}, indent=4)
            + "\n"
        )
    elif (spliced := _spliced(text, tokens, key, shown)) is not None:
        changed = spliced
    else:
        return f'{file} is not valid JSON, so it was left alone; add this to "{key}":\n{shown}'
    _write(file, changed)
    return f"wrote {file}"


def _spliced(text: str, tokens: list[re.Match[str]], key: str, entry: str) -> str | None:
    """With the entry at the end of the top-level list `key`; None if the text cannot be parsed."""
    code = [token["code"] for token in tokens]
    without_trailing_commas = [
        t
        for t, following in zip(code, [*code[1:], ""], strict=True)
        if t != "," or following not in "]}"
    ]
    try:
        content = json.loads("".join(without_trailing_commas))
    except ValueError:
        return None
    if not isinstance(content, dict) or not isinstance(content.get(key, []), list):
        return None

    closing, depth, in_list = len(code) - 1, 0, False
    for index, token in enumerate(code):
        in_list |= depth == 1 and code[index : index + 2] == [json.dumps(key), ":"]
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if in_list and depth == 1 and token == "]":
            closing = index
            break
    added = textwrap.indent(entry, " " * 8) + "\n    "
    added = f"\n{added}" if key in content else f'\n    "{key}": [\n{added}]\n'
    added = added.replace("\n", "\r\n") if "\r\n" in text else added
    last, end = tokens[closing - 1], tokens[closing].start()
    comma = "" if last["code"] in ("[", "{", ",") else ","
    return text[: last.end()] + comma + text[last.end() : end].rstrip() + added + text[end:]


def _write(file: Path, text: str) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        target = file.resolve()
        partial = target.with_name(f".{target.name}.rltrace")
        partial.write_bytes(text.encode(errors="surrogateescape"))
        if target.exists():
            partial.chmod(target.stat().st_mode)
        partial.replace(target)
    except OSError as error:
        raise UserError(f"cannot write {file} ({error.strerror}); check its permissions") from error
