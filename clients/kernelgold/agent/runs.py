"""A whole run: downloads, kernels and uploads, overlapped."""

from kernelgold.agent.inputs import prefetching
from kernelgold.agent.isolation import open_runner
from kernelgold.agent.kernels import KernelSource
from kernelgold.agent.planning import Selection, open_run
from kernelgold.agent.runner import Runner
from kernelgold.agent.setup import Setup
from kernelgold.agent.uploads import Uploader
from kernelgold.api.routes import Api
from kernelgold.errors import UnreachableError
from kernelgold.progress import Progress
from kernelgold_goldens.wire.runs import PlannedCase, Run, RunRequest


def run_suite(
    api: Api, request: RunRequest, selection: Selection, kernels: KernelSource, setup: Setup, progress: Progress
) -> Run:
    with open_runner(kernels, api.suite(request.suite).ops, setup, progress) as runner:
        abilities = runner.abilities
        request = request.model_copy(update={"ops": abilities.ops, "environment": abilities.environment})
        plan = open_run(api, request, selection, progress)
        try:
            _run_cases(api, plan.id, runner, selection.remaining(plan), progress)
            return api.finish(plan.id, selection.shard.index if selection.shard else None)
        except UnreachableError as error:
            raise UnreachableError(f"{error}; continue run {plan.id} with --resume") from error


def _run_cases(api: Api, run: int, runner: Runner, cases: list[PlannedCase], progress: Progress) -> None:
    progress.begin(len(cases))
    with prefetching(api, cases) as downloads, Uploader(api, run, progress) as uploader:
        for case, inputs in zip(cases, downloads, strict=True):
            progress.working_on(case.id)
            uploader.add(case, runner.run(case, inputs.result()))
        progress.working_on("waiting for verdicts")
