"""Cutting a range into tiles."""


def spans(total: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, total)) for start in range(0, total, step)]


def length(span: slice) -> int:
    return span.stop - span.start


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
