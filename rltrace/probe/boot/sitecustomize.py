"""Starts the probe in the script's interpreter, then leaves no sign of how it got there.

The launcher puts this directory first on PYTHONPATH and runs the script with plain Python, so
argv, `__main__`, tracebacks and exit codes need no imitation.
"""

import os
import sys


def _boot() -> None:
    here = os.path.dirname(__file__)  # noqa: PTH120
    _, separator, own_path = os.environ["PYTHONPATH"].partition(os.pathsep)
    if separator:
        os.environ["PYTHONPATH"] = own_path
    else:
        del os.environ["PYTHONPATH"]
    sys.path.remove(here)

    sys.path.insert(0, os.path.normpath(f"{here}/../../.."))
    try:
        from rltrace.probe import job, start
    finally:
        del sys.path[0]
    start.start(os.environ.pop(job.VARIABLE), "driver")

    # Run the module that this one hides. The import machinery expects to find one afterwards.
    this_module = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this_module)


_boot()
