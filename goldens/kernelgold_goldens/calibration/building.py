"""From an op and its inputs to a golden."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from importlib.metadata import version

import numpy as np
import torch

from kernelgold_goldens.authoring import CaseSpec, Op, Values, normal
from kernelgold_goldens.calibration.draw import Draw, Trace
from kernelgold_goldens.calibration.noise import calibrate, stored_dtype
from kernelgold_goldens.calibration.problem import Problem, as_tuple
from kernelgold_goldens.errors import DefinitionError
from kernelgold_goldens.golden.case import Case, Input, Output, Policy
from kernelgold_goldens.golden.contents import Golden, Lookalike
from kernelgold_goldens.tensors import FLOATS, Array, Tensors
from kernelgold_goldens.torch_tensors import dtype_name, to_torch

_LOOKALIKE_SAMPLES = 256
_DRAWS_PER_MASK = 16


def pose(
    op: Op, spec: CaseSpec, case_id: str, inputs: dict[str, Array], draw: Callable[[str, Values], Array]
) -> Problem:
    """The case with all its inputs. `draw` makes `dout`, whose shape is known only once the reference has run."""
    # The stored golden of a random op keeps everything.
    mask = {"mask": np.ones((), bool)} if spec.repeats > 1 else {}
    case = _describe(op, spec, case_id, inputs | mask)
    if case.gradients and "dout" not in inputs:
        out = case.outputs[case.differentiated]
        inputs = inputs | {"dout": draw("dout", normal(out.shape).astype(out.dtype))}
    described = {
        name: Input(
            dtype=array.dtype.name,
            shape=array.shape,
            layout=spec.inputs[name].layout(array.shape) if name in spec.inputs else None,
            mutable=name in op.mutable,
        )
        for name, array in inputs.items()
    }
    return Problem(case.model_copy(update={"inputs": described}), inputs | mask)


def exact_outputs(op: Op, problem: Problem) -> dict[str, Array]:
    if op.policy:
        return problem.plainly(op.reference, torch.float64)
    return problem.simulate(op.reference, Draw(Trace(), problem.case.dtype))


def build_golden(op: Op, problem: Problem) -> Golden:
    case = problem.case
    inputs = {name: problem.inputs[name] for name in case.inputs}
    if op.policy:
        exact = exact_outputs(op, problem)
        golden = Golden(
            case, inputs, {name: exact[name].astype(stored_dtype(each.dtype)) for name, each in case.outputs.items()}
        )
    else:
        golden = _with_lookalikes(op, problem, _calibrated(op, problem, inputs))
    provenance = {"kernelgold": version("kernelgold"), "torch": str(torch.__version__), "numpy": np.__version__}
    return replace(golden, provenance=provenance)


def masked_golden(op: Op, golden: Golden, mask: Array, allow: Collection[str], *, lookalikes: bool) -> Golden:
    """The golden of a built-in random op, had it drawn this mask."""
    problem = Problem(golden.case, {**golden.inputs, "mask": mask})
    masked = _calibrated(op, problem, golden.inputs, allow, _DRAWS_PER_MASK)
    return _with_lookalikes(op, problem, masked) if lookalikes else masked


def _calibrated(
    op: Op, problem: Problem, inputs: Tensors, allow: Collection[str] | None = None, draws: int | None = None
) -> Golden:
    found = calibrate(
        problem, op.reference, op.formulas, accumulator_bits=op.accumulator_bits, allow=allow, draws=draws
    )
    for name in found.unsteady:
        if problem.case.outputs[name].policy is None:
            raise DefinitionError(
                f"rounding alone changes the {problem.case.outputs[name].dtype} output {name}, so sound kernels would "
                "fail; choose inputs that are clear of the boundary, or return a float"
            )
    return Golden(problem.case, inputs, found.expected, found.noise, found.allowances)


def _describe(op: Op, spec: CaseSpec, case_id: str, inputs: Tensors) -> Case:
    """Runs the reference once in the case's own dtypes, to learn those of its outputs."""
    parameters = inspect.signature(op.reference).parameters
    for name in (*op.gradients, *op.mutable):
        if name not in parameters:
            raise DefinitionError(f"{name} is listed in gradients or mutable, but the reference has no such parameter")
    gradients = tuple(name for name in op.gradients if name in inputs and spec.backward)
    arguments = {name: to_torch(each).clone() for name, each in inputs.items() if not (gradients and name == "dout")}
    results = as_tuple(op.reference(**arguments, **spec.params))
    if len(results) > len(op.outputs):
        raise DefinitionError(f"the reference returns {len(results)} tensors; name them with outputs=(...)")
    forms = {name: (dtype_name(each.dtype), tuple(each.shape)) for name, each in zip(op.outputs, results, strict=False)}
    forms |= {f"grad_{name}": (inputs[name].dtype.name, inputs[name].shape) for name in gradients}

    def chosen(policies: Mapping[str, Policy], output: str) -> Policy | None:
        return next((policies[glob] for glob in reversed(list(policies)) if fnmatchcase(output, glob)), None)

    outputs = {
        name: Output(
            dtype=dtype,
            shape=shape,
            policy=chosen(spec.policies, name) or op.policy,
            upstream=chosen(spec.upstream, name),
        )
        for name, (dtype, shape) in forms.items()
    }
    return Case(
        id=case_id,
        params={name: list(each) if isinstance(each, tuple) else each for name, each in spec.params.items()},
        outputs=outputs,
        gradients=gradients,
        repeats=spec.repeats,
        check=spec.check,
        signature=op.signature,
        conventions=op.conventions,
    )


def _with_lookalikes(op: Op, problem: Problem, golden: Golden) -> Golden:
    """Each known mistake's values, at a few of the places where they stand out from the noise."""
    found: dict[str, tuple[Lookalike, ...]] = {}
    for description, mistake in op.lookalikes.items():
        for name, values in problem.simulate(mistake, Draw(Trace(), golden.case.dtype)).items():
            if golden.case.outputs[name].dtype not in FLOATS or values.shape != golden.outputs[name].shape:
                continue
            with np.errstate(invalid="ignore"):
                apart = np.abs(values - golden.outputs[name]) / golden.noise[name].sigma.astype(np.float64)
            apart = np.nan_to_num(apart, nan=0, posinf=0).ravel()
            index = np.flatnonzero(apart > max(2, np.median(apart) if apart.size and apart.max() > apart.min() else 0))
            index = index[:: -(-index.size // _LOOKALIKE_SAMPLES) or 1]
            if index.size:
                sampled = values.ravel()[index].astype(golden.outputs[name].dtype)
                found[name] = (*found.get(name, ()), Lookalike(description, index, sampled))
    return replace(golden, lookalikes=found)
