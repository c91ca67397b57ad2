"""A tiny Hugging Face model, with the ports and faults of benchmarks/whole_model.py."""

import copy
import inspect
import sys

import pytest
import torch

import kernelgold
from benchmarks.llama_ports import FAULTS, fused
from tests.support.models import not_passed

pytestmark = pytest.mark.newest


@pytest.fixture(scope="module")
def llama():
    with pytest.MonkeyPatch.context() as patch:
        # transformers would import a package of this name, which other tests in this process give to their files.
        patch.setitem(sys.modules, "kernels", None)
        from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2, "num_key_value_heads": 1}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=32, num_hidden_layers=2, initializer_range=0.3, **sizes)).eval()
    for name, weight in model.named_parameters():
        if "norm" in name:
            weight.data.uniform_(0.5, 1.5)
    return model


@pytest.fixture(scope="module")
def prefill(llama):
    modules = ["*.rotary_emb", "*norm", "*.self_attn", "*.mlp"]
    return kernelgold.capture(llama, torch.arange(6)[None], modules=modules)


def test_fused_replacements_pass_in_every_layer(llama, prefill):
    run = kernelgold.check(prefill, kernels=fused(llama), require_all=True)
    assert (run.passed, run.counts["pass"]) == (True, 10)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_fails_where_it_is_and_nowhere_else(llama, prefill, fault):
    port = fused(llama)
    path = FAULTS[fault](port, 1)
    assert not_passed(prefill, port) == {path: "fail"}


def test_a_decoding_step_gets_its_own_part_of_the_cache_and_must_update_it(llama):
    with torch.no_grad():
        cache = llama(torch.arange(4)[None]).past_key_values
    keyword = "cache" if "cache" in inspect.signature(llama.forward).parameters else "past_key_values"
    suite = kernelgold.capture(llama, torch.tensor([[7]]), modules="*.1.self_attn", **{keyword: cache})
    (case,) = (each.case for each in suite.entries)
    assert [name.partition(".")[2] for name in case.inputs if ".layers." in name] == [
        "layers.1.keys",
        "layers.1.values",
    ]
    assert not_passed(suite, fused(llama)) == {}

    forgetful = copy.deepcopy(llama)
    attention = forgetful.model.layers[1].self_attn
    forward = attention.forward
    attention.forward = lambda **arguments: forward(**copy.deepcopy(arguments))
    assert not_passed(suite, forgetful) == {"model.layers.1.self_attn": "fail"}
