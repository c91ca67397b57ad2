"""Capturing a model from end to end."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from kernelgold_goldens.capture.calibrating import calibrate_call
from kernelgold_goldens.capture.choosing import Choice
from kernelgold_goldens.capture.recording import Recording, record
from kernelgold_goldens.capture.suite import CapturedCase, CapturedSuite
from kernelgold_goldens.errors import DefinitionError
from kernelgold_goldens.golden.contents import Golden
from kernelgold_goldens.suites import Built, Entry
from kernelgold_goldens.suites.vetting import weaknesses
from kernelgold_goldens.torch_modules import Snapshot, plain_attention
from kernelgold_goldens.wording import listed

_LONGEST_CLASS, _LONGEST_PATH = 48, 112
"""In an id, whose 255 characters also hold a dtype, a call's number and perhaps a suite's name."""


def capture_model(
    model: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any], modules: str | Sequence[str] | None
) -> tuple[CapturedSuite, list[str]]:
    """The suite, and what its user should be warned of."""
    model = _checked(model)
    choice = Choice(model, _globs(modules))
    recordings = record(model, args, kwargs, choice)
    choice.check_called([each.module for each in recordings])
    entries: list[Entry] = []
    notices: dict[str, list[str]] = defaultdict(list)
    with _replaying(model):
        for recording, label in zip(recordings, _labels(recordings), strict=True):
            made = calibrate_call(recording, _class_name(recording.module), label)
            golden = made.golden
            built = Built(made.path, golden.digest, _blindness(golden))
            entries.append(CapturedCase(golden.case, made.path.stem, built))
            if golden.case.module and (why := golden.case.module.not_judged):
                notices[f"cannot calibrate {{}}, which every run will show as unsupported: {_escaped(why)}"] += [label]
            if made.doubt:
                notices[f"the captured model's own output fails the case of {{}}: {_escaped(made.doubt)}"] += [label]
    suite = CapturedSuite(_class_name(model), entries)
    lines = [notice.format(listed(labels)) for notice, labels in notices.items()]
    if len(suite.not_judged) == len(entries):
        raise DefinitionError("\n  ".join([f"no call in {suite.name} can be judged:", *lines]))
    return suite, lines


def _checked(model: object) -> nn.Module:
    model = getattr(model, "_orig_mod", model)  # What torch.compile has wrapped.
    if not isinstance(model, nn.Module):
        raise DefinitionError(f"capture takes a torch.nn.Module, not a {type(model).__name__}")
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        if nn.parameter.is_lazy(tensor) or tensor.is_meta:
            raise DefinitionError(f"{name} has no values yet; load the model's weights, or run a lazy model once")
    return model


def _globs(modules: object) -> list[str] | None:
    if modules is None:
        return None
    globs = list(modules) if isinstance(modules, Iterable) and not isinstance(modules, str) else [modules]
    if not globs or not all(isinstance(each, str) for each in globs):
        raise DefinitionError("modules must be a glob on module paths, such as '*.mlp', or a list of them")
    return [str(each) for each in globs]


@contextmanager
def _replaying(model: nn.Module) -> Iterator[None]:
    """Whatever modes the caller has switched on held for the model's run, and must not hold for calibration."""
    snapshot = Snapshot(model)
    try:
        with (
            torch.inference_mode(False),
            torch.autocast("cpu", enabled=False),
            torch.random.fork_rng(devices=[]),
            plain_attention(),
        ):
            yield
    finally:
        snapshot.restore()


def _labels(recordings: Sequence[Recording]) -> Iterator[str]:
    """A module's path, and from its second call on the call's number."""
    calls: Counter[str] = Counter()
    for each in recordings:
        label = _in_ascii(each.call.path[-_LONGEST_PATH:]) or _class_name(each.module)
        calls[label] += 1
        yield label if calls[label] == 1 else f"{label},call{calls[label]}"


def _class_name(module: nn.Module) -> str:
    return _in_ascii(type(module).__name__[:_LONGEST_CLASS])


def _in_ascii(name: str) -> str:
    return re.sub(r"^[.-]|[^A-Za-z0-9_.-]", "_", name)


def _blindness(golden: Golden) -> list[str]:
    """A run's summary names an op only if all its cases are blind, but here each case stands for a layer of its own."""
    sharpness = golden.sharpness
    is_blind = sharpness and (sharpness.unnoticed_inputs or any(each.is_blind for each in sharpness.outputs.values()))
    return weaknesses(golden) if is_blind else []


def _escaped(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
