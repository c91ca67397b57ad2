"""A port of a Hugging Face Llama with fused modules, and faults to plant in one of its layers."""

import copy

import torch
import torch.nn.functional as F
from torch import nn


class FusedNorm(nn.Module):
    """All in float32 with one rounding, where the original rounds before it applies the weight."""

    def __init__(self, old):
        super().__init__()
        self.gamma, self.eps, self.centres, self.gain = old.weight, old.variance_epsilon, False, 1.0

    def forward(self, x):
        wide = x.float() - x.float().mean(-1, keepdim=True) * self.centres
        return (F.rms_norm(wide, self.gamma.shape, self.gamma.float(), self.eps) * self.gain).to(x.dtype)


class FusedMlp(nn.Module):
    """One matmul for the gate and the up projection, and SwiGLU in float32."""

    def __init__(self, old):
        super().__init__()
        self.gate_up = nn.Parameter(torch.cat([old.gate_proj.weight, old.up_proj.weight]))
        self.down, self.activation = old.down_proj.weight, F.silu

    def forward(self, hidden):
        gate, up = F.linear(hidden, self.gate_up).float().chunk(2, -1)
        return F.linear((self.activation(gate) * up).to(hidden.dtype), self.down)


class FusedAttention(nn.Module):
    """One matmul for Q, K and V, rotation in float32, and a softmax that holds its probabilities in the dtype."""

    def __init__(self, old):
        super().__init__()
        parts = old.q_proj.weight, old.k_proj.weight, old.v_proj.weight
        self.qkv, self.out = nn.Parameter(torch.cat(parts)), old.o_proj.weight
        self.widths, self.head, self.layer = [len(each) for each in parts], old.head_dim, old.layer_idx
        self.rotate = rotate_halves

    def forward(self, hidden_states, position_embeddings, **others):
        dtype, projected = hidden_states.dtype, F.linear(hidden_states, self.qkv).split(self.widths, -1)
        q, k, v = (each.unflatten(-1, (-1, self.head)).transpose(1, 2) for each in projected)
        cos, sin = (each[:, None].float() for each in position_embeddings)
        q, k = self.rotate(q.float(), k.float(), cos, sin)
        q, k = q.to(dtype), k.to(dtype)
        # Its name depends on the release of transformers.
        for cache in (each for each in others.values() if hasattr(each, "get_seq_length")):
            k, v = cache.update(k, v, self.layer)
        k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1).float() for each in (k, v))
        scores = q.float() @ k.mT * self.head**-0.5
        future = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1 + k.shape[2] - q.shape[2])
        scores = scores.masked_fill(future, -torch.inf)
        weights = (scores - scores.amax(-1, keepdim=True)).exp()
        mixed = weights.to(dtype).float() @ v / weights.sum(-1, keepdim=True)
        return F.linear(mixed.to(dtype).transpose(1, 2).flatten(2), self.out), None


def rotate_halves(q, k, cos, sin):
    def rotated(x):
        first, second = x.chunk(2, -1)
        return x * cos + torch.cat([-second, first], -1) * sin

    return rotated(q), rotated(k)


def fused(model):
    port = copy.deepcopy(model)
    for layer in port.model.layers:
        layer.input_layernorm = FusedNorm(layer.input_layernorm)
        layer.self_attn = FusedAttention(layer.self_attn)
        layer.post_attention_layernorm = FusedNorm(layer.post_attention_layernorm)
        layer.mlp = FusedMlp(layer.mlp)
    port.model.norm = FusedNorm(port.model.norm)
    return port


def _rotate_pairs(q, k, cos, sin):
    def rotated(x):
        return x * cos + torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2) * sin

    return rotated(q), rotated(k)


def _rotate_queries_late(q, k, cos, sin):
    """Only the queries, so that the keys in the cache are right and the fault must show in the output."""
    return rotate_halves(q, k, cos.roll(1, -2), sin.roll(1, -2))[0], rotate_halves(q, k, cos, sin)[1]


def _setting(module, name, value):
    def plant(port, layer):
        path = f"model.layers.{layer}.{module}"
        setattr(port.get_submodule(path), name, value)
        return path

    return plant


def _neighbours_weight(port, layer):
    layers = port.model.layers
    layers[layer].post_attention_layernorm.gamma = layers[layer - 1].post_attention_layernorm.gamma
    return f"model.layers.{layer}.post_attention_layernorm"


def _another_base(port, layer):
    """All layers share this module."""
    rotary = port.model.rotary_emb
    count = len(rotary.inv_freq)
    rotary.inv_freq = rotary.original_inv_freq * 10 ** (torch.arange(count) / count)
    return "model.rotary_emb"


FAULTS = {
    "norm subtracts the mean": _setting("input_layernorm", "centres", True),
    "norm is 2% too large": _setting("input_layernorm", "gain", 1.02),
    "norm has the layer before's weight": _neighbours_weight,
    "attention rotates pairs, not halves": _setting("self_attn", "rotate", _rotate_pairs),
    "attention rotates queries one position late": _setting("self_attn", "rotate", _rotate_queries_late),
    "rotary base is a tenth": _another_base,
    "MLP has GELU for SiLU": _setting("mlp", "activation", F.gelu),
    "MLP has sigmoid(1.05 x)": _setting("mlp", "activation", lambda x: x * torch.sigmoid(1.05 * x)),
}
"""Each takes a fused port and a layer's number, plants its fault, and gives the path that must fail."""
