"""What each action does, from its files to its files."""

import logging
import math
from collections.abc import Callable
from contextlib import ExitStack, nullcontext

import torch

from gxeflow.gpuls import outputs
from gxeflow.gpuls.ab_file import DOUBLE_ROUNDING, NormalEquations, read_ab, write_ab
from gxeflow.gpuls.designs import Model, problem_of
from gxeflow.gpuls.devices import gpus_to_request, solver_workspace
from gxeflow.gpuls.inputs import Inputs, read_inputs
from gxeflow.gpuls.regression import Regression, describes, predict, regress, tells_rank
from gxeflow.gpuls.request import Request
from gxeflow.gpuls.results import require_variation, summarise
from gxeflow.io.compression import require_file
from gxeflow.linalg.gram import EXACT_WORK, Gram, build_gram
from gxeflow.linalg.least_squares import prepare
from gxeflow.linalg.workspace import Workspace

log = logging.getLogger(__name__)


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
        action: Callable[[Request, Inputs, Model], None] = {"Ab": _compute_ab, "ls": _solve_ab}.get(
            request.action, _fit
        )
        action(request, inputs, Model(inputs, request.terms, workspace))
    log.info("wrote %s", request.output)


def _check_paths(request: Request) -> None:
    outputs.require_writable(request.output)
    if request.ab is not None:
        (require_file if request.action == "ls" else outputs.require_writable)(request.ab)
    if request.gpu_count_file is not None and not outputs.is_stream(request.gpu_count_file):
        outputs.require_writable(request.gpu_count_file)


def _compute_ab(request: Request, inputs: Inputs, model: Model) -> None:
    equations = _exact_equations(inputs, model)
    with outputs.create_ab_file(request.output, request, len(inputs.order)) as file:
        write_ab(file, equations, model.places)
        if request.gpu_count_file is not None:
            file.flush()  # a full disk must show before the count is in place
            outputs.write_count(request.gpu_count_file, gpus_to_request(problem_of(inputs, request.terms)))


def _solve_ab(request: Request, inputs: Inputs, model: Model) -> None:
    assert request.ab is not None
    equations = read_ab(request.ab, model.places, inputs.traits.shape[1], model.stated.workspace)
    if describes(equations, model.stated, inputs.traits):
        regression = _regress(request, inputs, model, equations)
    else:
        regression = predict(equations, model.stated, request.ab)
        log.warning(
            "%s was not computed from these inputs and flags; beta solves it, and the rest says how well that "
            "beta predicts %s",
            request.ab,
            request.y,
        )
    outputs.write_results(request, summarise(request, inputs, regression, model.places))


def _fit(request: Request, inputs: Inputs, model: Model) -> None:
    with ExitStack() as pending:  # a kept A and b appear only with the results
        equations = None
        if request.ab is not None:
            equations = _exact_equations(inputs, model)
            file = pending.enter_context(outputs.create_ab_file(request.ab, request, len(inputs.order)))
            write_ab(file, equations, model.places)
            file.flush()
        regression = _regress(request, inputs, model, equations)
        outputs.write_results(request, summarise(request, inputs, regression, model.places))


def _exact_equations(inputs: Inputs, model: Model) -> NormalEquations:
    matrix = build_gram(model.stated, exact_work=math.inf).matrix
    return NormalEquations(matrix, model.stated.project(torch.from_numpy(inputs.traits)))


def _regress(request: Request, inputs: Inputs, model: Model, known: NormalEquations | None) -> Regression:
    """With the stated design's A, if that is `known` and has the digits, or else with a centred one."""
    options = {"intercept": request.terms.intercept, "with_errors": request.coefficient_tests}
    if known is not None and known.rounding == DOUBLE_ROUNDING and not request.coefficient_tests:
        gram = Gram(known.matrix, noise=0)
        inverse = prepare(model.stated, gram)
        if tells_rank(gram, inverse, model.inflation):
            return regress(model.stated_basis(), gram, inverse, inputs.traits, **options)
        log.info("this A has too few digits to tell the design's rank, so a centred one is computed")
        del inverse
    if known is not None:
        known.matrix.panels.clear()  # there is room for only one A
    basis = model.centred_basis()
    gram = build_gram(basis.design, exact_work=math.inf if request.coefficient_tests else EXACT_WORK)
    return regress(basis, gram, prepare(basis.design, gram), inputs.traits, **options)
