from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from kernelgold_goldens.authoring import CaseSpec, Edge, case, integers, normal, op
from kernelgold_goldens.ops.families import logit_rows, mixed, overriding
from kernelgold_goldens.ops.log_softmax import log_softmax
from kernelgold_goldens.tensors import Array

IGNORED = -100


def _case(edge: Edge, smoothing: float = 0.0, ignore_index: int = IGNORED) -> CaseSpec:
    def with_extremes(target: Array) -> Array:
        target[:1], target[1:2], target[3::5] = edge.width - 1, 0, ignore_index
        return target

    target = integers(edge.shape[0], high=edge.width).then(with_extremes)
    options = (f"-smoothing{smoothing}" if smoothing else "") + ("" if ignore_index == IGNORED else "-ignore0")
    return case(
        edge.label + options, logits=edge.x, target=target, ignore_index=ignore_index, label_smoothing=smoothing
    )


def _cases() -> Iterator[CaseSpec]:
    for edge in logit_rows(essential=True):
        if len(edge.shape) == 2 and not edge.label.endswith("masked"):
            yield _case(edge)
    plain = Edge("64x131", normal(64, 131, std=2), True)
    yield from (_case(plain, smoothing, ignore) for smoothing in (0.0, 0.1) for ignore in (IGNORED, 0))
    yield mixed(_case(plain), dout=(64,))
    yield _case(Edge("64x11-confident", normal(64, 11).then(lambda x: x + 12 * np.eye(11)[0]), True), 0.2)


def native(logits: Tensor, target: Tensor, *, ignore_index: int, label_smoothing: float) -> Tensor:
    return F.cross_entropy(logits, target, ignore_index=ignore_index, label_smoothing=label_smoothing, reduction="none")


@op(
    cases=_cases(),
    gradients="logits",
    native=native,
    formulas=[native],
    lookalikes={"a loss with no label smoothing": overriding(native, label_smoothing=0.0)},
    quick=["64x131-smoothing0.1"],
)
def cross_entropy(logits: Tensor, target: Tensor, *, ignore_index: int, label_smoothing: float) -> Tensor:
    """One loss for each row of logits (rows, classes), with no reduction. target is int64 (rows,).

    A row whose target is ignore_index has loss 0 and gradient 0. Label smoothing spreads its share evenly over all
    classes, the target's included.
    """
    counted = target != ignore_index
    surprise: Tensor = -log_softmax(logits)
    loss = surprise.gather(-1, torch.where(counted, target, 0).unsqueeze(-1)).squeeze(-1)
    if label_smoothing:
        loss = (1 - label_smoothing) * loss + label_smoothing * surprise.mean(-1)
    return loss * counted
