"""Figures as people read them."""


def duration(seconds: float) -> str:
    for limit, unit, size in (
        (0.9995e-3, "µs", 1e-6),
        (0.9995, "ms", 1e-3),
        (600, "s", 1),
        (7200, "min", 60),
    ):
        if seconds < limit:
            return f"{number(seconds / size)} {unit}"
    return f"{number(seconds / 3600)} h"


def number(value: float) -> str:
    return f"{value:,.1f}" if abs(value) < 9.95 else f"{value:,.0f}"


def percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.0095 else f"{share:.0%}"


def size(count: float) -> str:
    unit, scale = ("GB", 1e9) if count >= 1e9 else ("MB", 1e6) if count >= 1e5 else ("kB", 1e3)
    return f"{number(count / scale)} {unit}"


def counted(count: float, noun: str) -> str:
    return f"{count:,g} {noun}{'' if count == 1 else 's'}"


def factor(ratio: float) -> str:
    return f"{ratio:.2f}×" if 0.85 < ratio < 1.145 else f"{number(ratio)}×"
