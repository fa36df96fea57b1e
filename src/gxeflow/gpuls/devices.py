"""How many GPUs a solve takes, with no config to say."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from gxeflow.linalg import cards
from gxeflow.linalg.journal import Journal
from gxeflow.linalg.memory import GB, Problem, gpus_needed
from gxeflow.linalg.workspace import Workspace
from gxeflow.stages.allocation import hold_cards

log = logging.getLogger(__name__)

ASSUMED_CARD_BYTES = 10 * GB  # gpuls.py's figure
GPUS_PER_NODE = 4


def gpus_to_request(problem: Problem) -> int:
    """For a later job, on cards like those that are visible. What a node's cards cannot hold is streamed."""
    sizes = cards.visible_card_sizes()
    return gpus_needed(problem, min(sizes, default=ASSUMED_CARD_BYTES), max(GPUS_PER_NODE, len(sizes)))


@contextmanager
def solver_workspace(problem: Problem) -> Iterator[Workspace]:
    """On as many of the visible cards as the problem needs, or on the CPU."""
    if cards.emulating():
        sizes = [ASSUMED_CARD_BYTES] * len(cards.named_cards() or [])
    else:
        sizes = cards.visible_card_sizes() if torch.cuda.is_available() else []
    count = gpus_needed(problem, min(sizes), len(sizes)) if sizes else 0
    log.info("solving on %s", f"{count} {'emulated ' * cards.emulating()}GPU(s)" if count else "the CPU")
    with hold_cards(count, emulated_bytes=ASSUMED_CARD_BYTES) as allocation:
        yield allocation.workspace(problem, Journal())
