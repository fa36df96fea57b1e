"""Cutting a range into tiles."""


def spans(total: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, total)) for start in range(0, total, step)]


def length(span: slice) -> int:
    return span.stop - span.start


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def evenly_spaced(count: int, most: int) -> list[int]:
    """At most `most` of the places below `count`."""
    taken = min(count, most)
    return [round(step * (count - 1) / max(1, taken - 1)) for step in range(taken)]
