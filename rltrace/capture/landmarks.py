"""The frames that stand for phases, read off the hook tables so that the two always agree."""

from rltrace import records
from rltrace.probe import hooks


def landmarks() -> dict[str, str]:
    """For each "end/of/path.py:function", its phase."""
    table = {}
    for hook in hooks.ALWAYS:
        module, _, names = hook.target.partition(":")
        if hook.phase and hook.is_landmark and hook.kind != records.INSPECTED:
            for name in names.split("|"):
                for file in (".py", "/__init__.py"):
                    table[f"{module.replace('.', '/')}{file}:{name.rpartition('.')[2]}"] = (
                        hook.phase
                    )
    return table | hooks.OTHER_LANDMARKS
