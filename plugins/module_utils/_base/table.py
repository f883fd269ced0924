"""Tables, lists, counts, prices and durations, as people read them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A table with left-aligned columns. None and empty cells show as a dash."""
    lines = [list(header), *(["-" if cell in (None, "") else str(cell) for cell in row] for row in rows)]
    widths = [max(len(line[column]) for line in lines) for column in range(len(header))]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def format_count(count: int, noun: str) -> str:
    """Such as `1 node` or `3 nodes`."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def first_few(items: Sequence[str], limit: int) -> list[str]:
    """At most `limit` of the items, followed by an entry that counts the rest."""
    return [*items[:limit], f"and {len(items) - limit} more"] if len(items) > limit else list(items)


def format_names(names: Sequence[str], limit: int = 8) -> str:
    """The first few names, separated by commas. A name that is not printable is escaped."""
    return ", ".join(first_few([name if name.isprintable() else ascii(name) for name in names], limit))


def format_price(price: float | None) -> str | None:
    """US dollars with two to four decimals, or None for an unknown price."""
    return None if price is None else f"${price:.4f}".removesuffix("0").removesuffix("0")


def format_duration(seconds: float) -> str:
    """A duration in its two largest units, such as `1h 5m`. Below ten seconds it has tenths."""
    if seconds < 9.95:
        return f"{max(seconds, 0):.1f}".removesuffix(".0") + "s"
    left = round(seconds)
    parts: list[tuple[int, str]] = []
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        count, left = divmod(left, size)
        if count or parts:
            parts.append((count, unit))
    return " ".join(f"{count}{unit}" for count, unit in parts[:2] if count)
