"""Gets rltrace to machines that do not have it, as a zip inside the worker setup hook."""

import functools
import importlib.util
import io
import zipfile
from collections.abc import Callable
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
SHIPPED = ("__init__.py", "errors.py", "phases.py", "records.py", "probe/**/*.py", "capture/*.py")


@functools.cache
def _archive() -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for file in (file for pattern in SHIPPED for file in PACKAGE.glob(pattern)):
            archive.write(file, file.relative_to(PACKAGE.parent))
        if (binding := importlib.util.find_spec("pynvml")) and binding.origin:
            archive.write(binding.origin, "rltrace_extras/pynvml.py")
    return content.getvalue()


def loader(raw: str, token: str, to_other_machines: bool) -> Callable[[], str | None]:
    """A function to pickle by value. Run anywhere, it imports rltrace and returns where to record.

    That is `raw` on this machine, and a scratch folder on any other; None if nowhere.
    """
    package_parent, archive = str(PACKAGE.parent), _archive() if to_other_machines else b""

    def machine() -> tuple[str, ...]:
        """Equal where files and the monotonic clock are shared."""
        import contextlib
        import os
        import pathlib
        import socket

        facts = [socket.gethostname()]
        with contextlib.suppress(OSError):
            facts.append(pathlib.Path("/proc/sys/kernel/random/boot_id").read_text())
            facts.append(os.readlink("/proc/self/ns/time"))  # noqa: PTH115
        return tuple(facts)

    home = machine()

    def load() -> str | None:
        import importlib
        import os
        import pathlib
        import sys
        import tempfile

        source, scratch = package_parent, None
        if machine() != home or not pathlib.Path(raw).is_dir():
            if not archive:
                return None
            scratch = pathlib.Path(tempfile.gettempdir(), f"rltrace-{token}")
            scratch.mkdir(mode=0o700, exist_ok=True)
            source = str(scratch / "code.zip")
            if not pathlib.Path(source).exists():
                (scratch / f"code-{os.getpid()}").write_bytes(archive)
                (scratch / f"code-{os.getpid()}").replace(source)
        sys.path.insert(0, source)
        try:
            janitor = importlib.import_module("rltrace.probe.janitor")
        finally:
            sys.path.remove(source)
        return str(janitor.occupy(scratch)) if scratch else raw

    return load
