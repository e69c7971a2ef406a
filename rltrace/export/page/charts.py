"""The page's charts, as Plotly figures. The page's script adds the colours of its theme."""

import contextlib
import html
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from rltrace import phases, records
from rltrace.analysis import call_tree, paths
from rltrace.analysis.budget import Budget
from rltrace.analysis.findings import is_long_enough
from rltrace.analysis.prediction import costs, search
from rltrace.analysis.prediction.layout import ENVS, RUNNERS, NotModelled
from rltrace.analysis.prediction.model import Model
from rltrace.analysis.summary import Summary
from rltrace.analysis.swimlane import swimlane
from rltrace.analysis.words import duration
from rltrace.model.run import Floats, Run, Series

Figure = dict[str, Any]

MAX_POINTS = 120
MAX_SERIES = 8
MAX_RUNNERS = 128
SMALLEST_FLAME = 0.002
GREY = "#9aa3ad"
COLOURS = {
    paths.SAMPLING: "#2e9e6b", paths.LEARNING: "#3b7ddd", phases.SYNC: "#b05fc9",
    "evaluation": "#d9822b", phases.EVALUATE: "#d9822b", phases.REPLAY: "#c9a227",
    phases.SAMPLE: "#2e9e6b", phases.ENV_STEP: "#1f8a5b", phases.ENV_RESET: "#8fcf6b",
    phases.INFERENCE: "#22b3b8", phases.CONNECTOR: "#d8b23a", phases.EPISODE: "#7fc8a9",
    phases.CALLBACK: "#e2725b", phases.LEARN: "#8fb4ee", phases.LEARN_BATCH: "#9d8fe0",
    phases.LEARN_FORWARD: "#5aa0f2", phases.LEARN_LOSS: "#6f6fe0", phases.LEARN_BACKWARD: "#2f5fc0",
    phases.LEARN_OPTIMIZER: "#7d9cc0", phases.METRICS: "#c78fb0", phases.SERIALIZE: "#a98467",
    phases.GC: "#d1495b", phases.WAIT: GREY, phases.OTHER: "#6b7480", paths.REST: "#6b7480",
}  # fmt: skip
SPARE_COLOURS = ("#e07aa2", "#ef8f3c", "#58a4b0", "#a3b53a", "#8e7cc3", "#c0605a")


def colour(name: str) -> str:
    return COLOURS.get(name) or SPARE_COLOURS[zlib.crc32(name.encode()) % len(SPARE_COLOURS)]


def _text(name: str) -> str:
    """Plotly reads tags in labels, and placeholders in hover texts."""
    return html.escape(name, quote=False).replace("%{", "%&#123;")


def _rounded(values: Iterable[float]) -> list[float]:
    return [float(f"{value:.5g}") for value in values]


def _figure(traces: Sequence[Figure], x: str, y: str = "", **layout: Any) -> Figure:
    axes = {"xaxis": {"title": {"text": x}}, "yaxis": {"title": {"text": y}, "rangemode": "tozero"}}
    for name, options in axes.items():
        layout[name] = options | layout.get(name, {})
    return {"data": traces, "layout": layout}


def all_charts(run: Run, budgets: list[Budget], summary: Summary) -> dict[str, Figure]:
    """By the id of the element that shows each. A chart with nothing to show is left out."""
    charts = _resources(run) | (
        {"flame": _flame(run)} if any(p.sampled for p in run.processes) else {}
    )
    for number, budget in enumerate(budgets):
        if len(budget.training.iterations):
            found = {
                "swimlane": _swimlane(budget),
                "iterations": _iterations(budget),
                "runners": _runners(budget),
            }
            found |= _scaling(Model(run, budget)) if is_long_enough(budget) else {}
            charts |= {f"{name}-{number}": figure for name, figure in found.items()}
    return {name: figure for name, figure in charts.items() if figure["data"]}


def _swimlane(budget: Budget) -> Figure:
    lanes = swimlane(budget)
    groups = defaultdict(list)
    for name, bars in lanes.lanes.items():
        for bar in bars:
            groups[bar.waiting, bar.label].append((_text(name), bar))
    traces = [
        {
            "type": "bar", "orientation": "h", "name": _text(label), "width": 0.7,
            "y": [name for name, _ in bars],
            "base": _rounded(bar.start for _, bar in bars),
            "x": _rounded(bar.seconds for _, bar in bars),
            "text": _text(label), "textposition": "inside", "insidetextanchor": "middle",
            "textangle": 0, "constraintext": "inside",
            "hovertext": [f"{_text(label)}: {duration(bar.seconds)}" for _, bar in bars],
            "hoverinfo": "text",
            "marker": {"color": GREY if waiting else colour(label)},
        }
        for (waiting, label), bars in sorted(groups.items())
    ]  # fmt: skip
    title = f"seconds into iteration {lanes.iteration}" + (
        "" if lanes.whole else " (its first part)"
    )
    title += f"; {lanes.left_out} more processes are not shown" * bool(lanes.left_out)
    names = list(map(_text, lanes.lanes))
    rows = {"type": "category", "categoryarray": names, "autorange": "reversed"}
    return _figure(
        traces,
        title,
        barmode="overlay",
        height=130 + 32 * len(lanes.lanes),
        yaxis=rows,
        xaxis={"range": [0, lanes.seconds]},
        uniformtext={"minsize": 11, "mode": "hide"},
    )


def _largest(parts: dict[str, Floats]) -> dict[str, Floats]:
    """The largest few, and the rest as one."""
    ranked = sorted(parts, key=lambda name: -parts[name].sum())
    rest = {"all else": np.sum([parts[name] for name in ranked[MAX_SERIES:]], axis=0)}
    return {name: parts[name] for name in ranked[:MAX_SERIES]} | (
        rest if ranked[MAX_SERIES:] else {}
    )


def _stacked(parts: dict[str, Floats], x: Sequence[object]) -> list[Figure]:
    return [
        {"type": "bar", "name": _text(name), "x": x, "y": _rounded(values),
         "marker": {"color": GREY if name == "all else" else colour(name)}}
        for name, values in _largest(parts).items()
    ]  # fmt: skip


def _iterations(budget: Budget) -> Figure:
    count = len(budget.warmup)
    firsts = np.unique(np.linspace(0, count, MAX_POINTS, endpoint=False).astype(int))
    sizes = np.diff(firsts, append=count)
    parts = {
        p: np.add.reduceat(part, firsts) / sizes
        for p, part in budget.grouped(paths.phase_of).items()
    }
    traces = _stacked(parts, (firsts + 1).tolist())
    for trace in traces:
        trace["marker"]["opacity"] = np.where(budget.typical[firsts], 1, 0.45).tolist()
    whole_numbers = {"dtick": 1} if count < 15 else {}
    return _figure(
        traces, "iteration (warm-up is paler)", "seconds", barmode="stack", xaxis=whole_numbers
    )


def _runners(budget: Budget) -> Figure:
    runners = budget.training.with_role(phases.ENV_RUNNER)[:MAX_RUNNERS]
    parts: dict[str, Floats] = defaultdict(lambda: np.zeros(len(runners)))
    for index, runner in enumerate(runners if len(runners) > 1 else ()):
        for lane in runner.lanes:
            own = lane.during(lane.own, budget.intervals).mean(axis=0)
            for node in lane.nodes(costs.in_sample):
                parts[paths.phase_of(lane.paths[node])][index] += own[node]
    names = [
        _text(runner.name.removeprefix("env runner ").replace(f" ({budget.training.label})", ""))
        for runner in runners
    ]
    return _figure(
        _stacked(parts, names),
        "env runner",
        "seconds an iteration",
        barmode="stack",
        xaxis={"type": "category"},
    )


def _scaling(model: Model) -> dict[str, Figure]:
    before, charts = model.before, {}
    most_runners = max(search.PROCESSES_PER_CORE * before.cores, 2 * before.runners)
    choices = {
        RUNNERS: ({n for n in search.RUNNER_COUNTS if 0 < n <= most_runners}, before.runners),
        ENVS: (set(search.ENV_COUNTS), before.envs),
    }
    for key, (counts, now) in choices.items():
        with contextlib.suppress(NotModelled):
            found = {count: model.predict({key: count}) for count in sorted(counts | {now})}
            found = {count: each for count, each in found.items() if not each.changes_learning}
            x = list(map(str, found))
            low, high, likely = (
                _rounded(getattr(p, name) for p in found.values())
                for name in ("low", "high", "speedup")
            )
            shade = colour(paths.SAMPLING)
            traces: list[Figure] = [
                {"x": x + x[::-1], "y": low + high[::-1], "fill": "toself",
                 "fillcolor": f"{shade}33", "mode": "none", "name": "range", "hoverinfo": "skip"},
                {"x": x, "y": likely, "mode": "lines+markers", "line": {"color": shade},
                 "name": "predicted"},
                {"x": [str(now)], "y": [1], "mode": "markers", "name": "this run",
                 "marker": {"size": 12, "color": colour(phases.EVALUATE)}},
            ]  # fmt: skip
            charts[key] = _figure(traces, key, "speed-up", xaxis={"type": "category"})
    return charts


def _line(name: str, series: Series, scale: float = 1, rate: bool = False) -> Figure:
    step = 1 + len(series.times) // (3 * MAX_POINTS)
    times, values = series.times[::step], series.values[::step]
    if rate:
        times, values = times[1:], np.diff(values) / np.maximum(np.diff(times), 1e-9)
    return {
        "mode": "lines",
        "name": _text(name),
        "x": _rounded(times),
        "y": _rounded(values * scale),
        "line": {"width": 1.5},
    }


def _resources(run: Run) -> dict[str, Figure]:
    x = "seconds since the launch"
    measured = [process for process in run.processes if records.PROCESS_MEMORY in process.counters]
    largest = sorted(measured, key=lambda p: -p.counters[records.PROCESS_MEMORY].values.max())[
        :MAX_SERIES
    ]
    gpus = [
        (f"GPU {gpu.index}" + f" on {node.name}" * (len(run.nodes) > 1), gpu)
        for node in run.nodes
        for gpu in node.gpus
    ]
    cpu = [
        _line(n.name, n.counters[records.NODE_CPU], rate=True)
        for n in run.nodes[:MAX_SERIES]
        if records.NODE_CPU in n.counters
    ]
    cores = max((node.cores for node in run.nodes), default=1)

    def of_gpus(counter: str, scale: float) -> list[Figure]:
        return [
            _line(name, gpu.counters[counter], scale)
            for name, gpu in gpus
            if counter in gpu.counters
        ]

    return {
        "cpu": _figure(cpu, x, f"cores busy, of {cores:g}", yaxis={"range": [0, 1.05 * cores]}),
        "memory": _figure(
            [_line(p.name, p.counters[records.PROCESS_MEMORY], 1e-6) for p in largest],
            x,
            "memory, MB",
        ),
        "gpu": _figure(
            of_gpus(records.GPU_UTILISATION, 1), x, "GPU utilisation, %", yaxis={"range": [0, 100]}
        ),
        "gpu-memory": _figure(of_gpus(records.GPU_MEMORY, 1e-6), x, "GPU memory, MB"),
    }


def _flame(run: Run) -> Figure:
    """Each role gets the same width, however many processes it has."""
    rows = []
    for role, tree in call_tree.trees_by_role(run).items():
        numbers: dict[tuple[call_tree.Function, ...], str] = {(): role}
        whole = tree.total
        rows.append((role, "", role.replace("_", " "), 1.0, GREY, duration(whole)))
        for path, branch in tree.walk():
            if path[:-1] in numbers and (share := branch.total / whole) >= SMALLEST_FLAME:
                function = path[-1]
                numbers[path] = f"{role}{len(numbers)}"
                about = f"{duration(branch.total)}, {share:.1%}<br>{_text(function.file)}"
                # A hair narrower at each level, or rounding could make children outgrow a parent.
                width = share * (1 - 1e-6) ** len(path)
                rows.append(
                    (
                        numbers[path],
                        numbers[path[:-1]],
                        _text(function.name),
                        width,
                        colour(function.phase),
                        about,
                    )
                )
    ids, parents, labels, values, colours, hovers = (
        map(list, zip(*rows, strict=True)) if rows else ([],) * 6
    )
    trace = {
        "type": "icicle", "ids": ids, "parents": parents, "labels": labels, "values": values,
        "branchvalues": "total", "tiling": {"orientation": "v"}, "marker": {"colors": colours},
        "hovertext": hovers, "hoverinfo": "label+text", "textposition": "middle left",
        "sort": False,
    }  # fmt: skip
    layout = {
        "height": 380,
        "uniformtext": {"minsize": 10, "mode": "hide"},
        "margin": {"l": 0, "r": 0, "t": 24, "b": 0},
    }
    return {"data": [trace] if rows else [], "layout": layout}
