"""What each action does, from its files to its files."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext

import torch

from gxeflow.errors import InputError
from gxeflow.files.opening import require_file
from gxeflow.gpuls import outputs
from gxeflow.gpuls.ab_file import DOUBLE_ROUNDING, NormalEquations, read_ab, write_ab
from gxeflow.gpuls.arguments import Request
from gxeflow.gpuls.designs import JointDesign, problem_of
from gxeflow.gpuls.inputs import Inputs, read_inputs
from gxeflow.gpuls.outputs import require_variation, summarise
from gxeflow.gpuls.regression import Solved, describes, predict, regress, tells_rank
from gxeflow.linalg import hardware
from gxeflow.linalg.allocation import hold_cards
from gxeflow.linalg.gram import EXACT_WORK, Gram, build_gram
from gxeflow.linalg.least_squares import prepare
from gxeflow.linalg.memory import GB, Problem, gpus_needed
from gxeflow.linalg.workspace import Journal, Workspace

log = logging.getLogger(__name__)


ASSUMED_CARD_BYTES = 10 * GB  # gpuls.py's figure
GPUS_PER_NODE = 4


def run(request: Request) -> None:
    _check_paths(request)
    inputs = read_inputs(request)
    if request.action != "Ab":
        require_variation(request, inputs)
    problem = problem_of(inputs, request.terms)
    log.info("the design has %d samples and %d columns", problem.n_samples, problem.n_columns)
    # These need no card in gpuls.py, so scripts run them where none has been granted.
    on_cpu = request.action == "Ab" or request.coefficient_tests
    with nullcontext(Workspace.on_cpu(problem.n_columns)) if on_cpu else solver_workspace(problem) as workspace:
        action: Callable[[Request, Inputs, JointDesign], None] = {"Ab": _compute_ab, "ls": _solve_ab}.get(
            request.action, _fit
        )
        action(request, inputs, JointDesign(inputs, request.terms, workspace))
    log.info("wrote %s", request.output)


def _check_paths(request: Request) -> None:
    read = [request.x, request.y, request.e, request.ab if request.action == "ls" else None]
    written = filter(None, (request.output, request.gpu_count_file, None if request.action == "ls" else request.ab))
    for path in (path for path in written if path.is_file()):
        if any(one and one.exists() and one.samefile(path) for one in read):
            raise InputError("is an input, and would be replaced; choose another output", file=path)
    outputs.require_writable(request.output)
    if request.ab is not None:
        (require_file if request.action == "ls" else outputs.require_writable)(request.ab)
    if request.gpu_count_file is not None and not outputs.is_stream(request.gpu_count_file):
        outputs.require_writable(request.gpu_count_file)


def _compute_ab(request: Request, inputs: Inputs, design: JointDesign) -> None:
    equations = _exact_equations(inputs, design)
    with outputs.create_ab_file(request.output, request, len(inputs.order)) as file:
        write_ab(file, equations, design.places)
        if request.gpu_count_file is not None:
            file.flush()  # a full disk must show before the count is in place
            outputs.write_count(request.gpu_count_file, gpus_to_request(problem_of(inputs, request.terms)))


def _solve_ab(request: Request, inputs: Inputs, design: JointDesign) -> None:
    assert request.ab is not None
    equations = read_ab(request.ab, design.places, inputs.traits.shape[1], design.stated.workspace)
    if describes(equations, design.stated, inputs.traits):
        regression = _regress(request, inputs, design, equations)
    else:
        regression = predict(equations, design.stated, request.ab)
        log.warning(
            "%s was not computed from these inputs and flags; beta solves it, and the rest says how well that "
            "beta predicts %s",
            request.ab,
            request.y,
        )
    outputs.write_results(request, summarise(request, inputs, regression, design.places))


def _fit(request: Request, inputs: Inputs, design: JointDesign) -> None:
    with ExitStack() as pending:  # a kept A and b appear only with the results
        equations = None
        if request.ab is not None:
            equations = _exact_equations(inputs, design)
            file = pending.enter_context(outputs.create_ab_file(request.ab, request, len(inputs.order)))
            write_ab(file, equations, design.places)
            file.flush()
        regression = _regress(request, inputs, design, equations)
        outputs.write_results(request, summarise(request, inputs, regression, design.places))


def _exact_equations(inputs: Inputs, design: JointDesign) -> NormalEquations:
    matrix = build_gram(design.stated, exact_work=math.inf).matrix
    return NormalEquations(matrix, design.stated.project(torch.from_numpy(inputs.traits)))


def _regress(request: Request, inputs: Inputs, design: JointDesign, known: NormalEquations | None) -> Solved:
    """Solve with the stated design's A, if that is `known` and precise enough, or else with a centred design's."""
    options = {"intercept": request.terms.intercept, "with_errors": request.coefficient_tests}
    if known is not None and known.rounding == DOUBLE_ROUNDING and not request.coefficient_tests:
        gram = Gram(known.matrix, noise=0)
        inverse = prepare(design.stated, gram)
        if tells_rank(gram, inverse, design.inflation):
            return regress(design.stated_basis(), gram, inverse, inputs.traits, **options)
        log.info("this A has too few digits to tell the design's rank, so a centred one is computed")
        del inverse
    if known is not None:
        known.matrix.panels.clear()  # there is room for only one A
    basis = design.centred_basis()
    gram = build_gram(basis.design, exact_work=math.inf if request.coefficient_tests else EXACT_WORK)
    return regress(basis, gram, prepare(basis.design, gram), inputs.traits, **options)


def gpus_to_request(problem: Problem) -> int:
    """How many cards like the visible ones a later job should ask for. What a node's cards cannot hold is streamed."""
    sizes = hardware.visible_card_sizes()
    return gpus_needed(problem, min(sizes, default=ASSUMED_CARD_BYTES), max(GPUS_PER_NODE, len(sizes)))


@contextmanager
def solver_workspace(problem: Problem) -> Iterator[Workspace]:
    """Hold a workspace on as many of the visible cards as the problem needs, or on the CPU."""
    if hardware.emulating():
        sizes = [ASSUMED_CARD_BYTES] * len(hardware.named_cards() or [])
    else:
        sizes = hardware.visible_card_sizes() if torch.cuda.is_available() else []
    count = gpus_needed(problem, min(sizes), len(sizes)) if sizes else 0
    log.info("solving on %s", f"{count} {'emulated ' if hardware.emulating() else ''}GPU(s)" if count else "the CPU")
    with hold_cards(count, emulated_bytes=ASSUMED_CARD_BYTES) as allocation:
        yield allocation.workspace(problem, Journal())
