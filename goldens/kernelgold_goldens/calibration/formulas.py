"""Fused ATen ops, written out in primitives so that their inner roundings show.

PyTorch's own decompositions serve for the rest. These are the ops that it does not decompose far enough, and those that
fused kernels compute by another formula, which errs in other places.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from kernelgold_goldens.calibration.draw import Draw


def _axes(x: Tensor, dim: Sequence[int] | int | None) -> list[int]:
    return [dim] if isinstance(dim, int) else list(dim or range(x.ndim))


def _count(x: Tensor, axes: Sequence[int]) -> int:
    return math.prod(x.shape[axis] for axis in axes) if x.ndim else 1


def _mean(draw: Draw, x: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    with draw.at(draw.wide):
        mean = x.sum(_axes(x, dim), keepdim) / _count(x, _axes(x, dim))
    return draw.rounded(mean)


def _var_mean(
    draw: Draw, x: Tensor, dim: Any = None, unbiased: bool = True, keepdim: bool = False, *, correction: Any = None
) -> tuple[Tensor, Tensor]:
    axes = _axes(x, dim)
    mean = x.mean(axes, keepdim=True)
    variance = (x - mean).square().sum(axes, keepdim) / (
        _count(x, axes) - (unbiased if correction is None else correction)
    )
    return variance, mean.reshape(variance.shape)


def _sigmoid(draw: Draw, x: Tensor) -> Tensor:
    if draw.fused:
        # Through tanh, or a polynomial as in ONNX Runtime, the error is absolute, however small the result.
        return (x / 2).tanh() / 2 + 0.5
    # exp(-x) may overflow float32, and the sigmoid is then 0.
    return torch.where(x < -87, x.clamp(max=0).exp(), (1 + (-x).exp()).reciprocal())


def _logsumexp(draw: Draw, x: Tensor, dim: Any, keepdim: bool = False) -> Tensor:
    peak = x.amax(dim, keepdim=True).nan_to_num(0, 0, 0)
    total = (x - peak).exp().sum(dim, keepdim).log()
    return total + peak.reshape(total.shape)


def _softmax(draw: Draw, x: Tensor, dim: int, half_to_float: bool = False) -> Tensor:
    if draw.fused:
        # Scaling by log2(e) before the maximum is taken off, or taking off the log-sum-exp, rounds at the size of x.
        return _stored(draw, (draw.converted(x, draw.wide) - x.logsumexp(dim, keepdim=True)).exp())
    weights = (x - x.amax(dim, keepdim=True)).exp()
    return weights / weights.sum(dim, keepdim=True)


def _log_softmax(draw: Draw, x: Tensor, dim: int, half_to_float: bool = False) -> Tensor:
    peak = x.amax(dim, keepdim=True)
    shifted = x - peak
    log_total = shifted.exp().sum(dim, keepdim=True).log()
    if draw.fused:
        # PyTorch's CPU kernel holds the logarithm in the input's dtype, which moves a row's gradient as one.
        return _stored(draw, x - (_stored(draw, log_total) + peak))
    return shifted - log_total


def _layer_norm(
    draw: Draw, x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    variance, mean = _var_mean(draw, x, range(-len(shape), 0), correction=0, keepdim=True)
    scale = (variance + eps).rsqrt()
    out = x * scale - mean * scale if draw.fused else (x - mean) * scale
    out = out if weight is None else out * weight
    # PyTorch's CPU kernel saves these two in the input's dtype.
    return out if bias is None else out + bias, _stored(draw, mean), _stored(draw, scale)


def _layer_norm_backward(
    draw: Draw, dout: Tensor, x: Tensor, shape: Sequence[int], mean: Tensor, scale: Tensor, *rest: Any
) -> tuple[Tensor | None, ...]:
    weight, _, wanted = rest
    axes = list(range(-len(shape), 0))
    inner = dout if weight is None else dout * weight
    level = inner.mean(axes, keepdim=True)
    if draw.fused:
        # The mean is taken off after the sums, so that one pass over the row is enough.
        normed = x * scale - mean * scale
        slope = (level * mean - (inner * x).mean(axes, keepdim=True)) * scale * scale * scale
        grad_x = scale * inner + slope * x - (slope * mean + level * scale)
    else:
        normed = (x - mean) * scale
        grad_x = scale * (inner - level - normed * (inner * normed).mean(axes, keepdim=True))
    grads = grad_x, (dout * normed).reshape(-1, *shape).sum(0), dout.reshape(-1, *shape).sum(0)
    return tuple(grad if want else None for grad, want in zip(grads, wanted, strict=True))


def _complex(real: Tensor, imaginary: Tensor) -> Tensor:
    return torch.view_as_complex(torch.stack([real, imaginary], -1))


def complex_product(left: Any, right: Any) -> Tensor:
    """As rotary embeddings are often written."""
    (a, b), (c, d) = (
        torch.view_as_real(torch.as_tensor(each).to(torch.complex128).resolve_conj()).unbind(-1)
        for each in (left, right)
    )
    return _complex(a * c - b * d, a * d + b * c)


def _scores(q: Tensor, k: Tensor, causal: bool, mask: Tensor | None, scale: float) -> Tensor:
    scores = q @ _per_head(k, q).mT * scale
    if causal:
        scores = scores.masked_fill(torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1), -math.inf)
    return scores if mask is None else scores + mask


def _per_head(shared: Tensor, q: Tensor) -> Tensor:
    return shared.repeat_interleave(q.shape[1] // shared.shape[1], dim=1)


def _stored(draw: Draw, tensor: Tensor) -> Tensor:
    """Even a fused kernel narrows what it feeds to a matrix unit or saves for the backward pass."""
    return draw.converted(tensor, draw.storage) if draw.fused else tensor


def _attention(
    draw: Draw, q: Tensor, k: Tensor, v: Tensor, dropout: float = 0, causal: bool = False, **options: Any
) -> tuple[Tensor, Tensor]:
    scores = _scores(q, k, causal, options.get("attn_mask"), options.get("scale") or q.shape[-1] ** -0.5)
    peak = scores.amax(-1, keepdim=True).nan_to_num(0, 0, 0)
    weights = (scores - peak).exp()
    total = weights.sum(-1, keepdim=True).clamp(min=1e-300)
    out = _stored(draw, weights) @ _per_head(v, q) / total if draw.fused else weights / total @ _per_head(v, q)
    with draw.at(draw.wide):
        return _stored(draw, out), (total.log() + peak).squeeze(-1)


def _attention_backward(draw: Draw, dout: Tensor, *saved: Any, **options: Any) -> tuple[Tensor, Tensor, Tensor]:
    q, k, v, out, logsumexp, _, causal = saved
    scale = options.get("scale") or q.shape[-1] ** -0.5
    scores = _scores(q, k, causal, options.get("attn_mask"), scale)
    weights = (scores - logsumexp.unsqueeze(-1)).exp() if draw.fused else scores.softmax(-1).nan_to_num(0)
    grad_weights = dout @ _per_head(v, q).mT
    # Flash attention gets this sum from the saved output, so it no longer cancels exactly where it should.
    level = (dout * out if draw.fused else weights * grad_weights).sum(-1, keepdim=True)
    grad_scores = _stored(draw, weights * (grad_weights - level))
    grad_k, grad_v = grad_scores.mT @ q * scale, _stored(draw, weights).mT @ dout
    if k.shape[1] != q.shape[1]:
        grad_k, grad_v = (_stored(draw, each).unflatten(1, (k.shape[1], -1)).sum(2) for each in (grad_k, grad_v))
    return grad_scores @ _per_head(k, q) * scale, grad_k, grad_v


FUSABLE: dict[str, Callable[..., Any]] = {
    "sigmoid": _sigmoid,
    "_softmax": _softmax,
    "_log_softmax": _log_softmax,
    "native_layer_norm": _layer_norm,
    "native_layer_norm_backward": _layer_norm_backward,
    "_scaled_dot_product_flash_attention_for_cpu": _attention,
    "_scaled_dot_product_flash_attention_for_cpu_backward": _attention_backward,
}
FORMULAS: dict[str, Callable[..., Any]] = FUSABLE | {
    "mean": _mean,
    "var_mean": _var_mean,
    "var": lambda *args, **kwargs: _var_mean(*args, **kwargs)[0],
    "std": lambda *args, **kwargs: _var_mean(*args, **kwargs)[0].sqrt(),
    "logsumexp": _logsumexp,
    "polar": lambda draw, size, angle: _complex(size * angle.cos(), size * angle.sin()),
}
