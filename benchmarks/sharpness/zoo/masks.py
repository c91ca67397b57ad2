"""Ways to draw a keep mask in the shape of a tensor, and to apply it."""

import torch

from benchmarks.sharpness.zoo.arithmetic import with_values


def _uniform(like, **options):
    return torch.rand(like.shape, device=like.device, **options)


def independent(like, p):
    return _uniform(like) >= p


def floor_of_sum(like, p):
    return torch.floor(1 - p + _uniform(like)).bool()


def bernoulli(like, p):
    return torch.empty(like.shape, device=like.device).bernoulli_(1 - p).bool()


def byte_threshold(like, p):
    """As FlashAttention does."""
    return torch.randint(256, like.shape, device=like.device) <= int((1 - p) * 255)


def fixed_seed(like, p):
    return _uniform(like, generator=torch.Generator(like.device).manual_seed(0)) >= p


def repeating_rows(like, p):
    return independent(like[:1], p).expand(like.shape).clone()


def shared_by_pairs(like, p):
    """One draw serves both halves of a packed pair."""
    return independent(like, p).flatten().repeat_interleave(2)[: like.numel()].view(like.shape)


def repeating_blocks(like, p, block=1024):
    """The generator's offset leaves out the block's index."""
    return independent(like, p).flatten()[torch.arange(like.numel()) % block].view(like.shape)


def repeating_columns(like, p, block=1024):
    """The generator's offset does not advance as a block loops along its row."""
    return independent(like, p)[..., torch.arange(like.shape[-1]) % block]


def fixed_count(like, p):
    return (torch.randperm(like.numel(), device=like.device) >= round(p * like.numel())).view(like.shape)


def inverted(like, p):
    return independent(like, 1 - p)


def rescaled(x, keep, p):
    return x * keep / (1 - p)


def times_reciprocal(x, keep, p):
    return x * (1 / (1 - p)) * keep


def not_rescaled(x, keep, p):
    return x * keep


def redrawn_for_gradient(x, keep, p):
    return with_values(rescaled(x, independent(keep, p), p), rescaled(x, keep, p))


def gradient_not_rescaled(x, keep, p):
    return with_values(x * keep, rescaled(x, keep, p))
