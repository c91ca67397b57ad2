"""Judging what an agent submits. A case's first result in a run is final."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from prometheus_client import Counter as Metric

from kernelgold_goldens import tensors
from kernelgold_goldens.errors import FormatError
from kernelgold_goldens.verdicts.records import CaseReport, Observations
from kernelgold_goldens.wire.runs import Batch, BatchAnswer, ResultDetail, Status, Submission
from kernelgold_service.errors import CollectedError, ConflictError, InvalidError
from kernelgold_service.results import judging
from kernelgold_service.results.outputs import read_outputs
from kernelgold_service.results.reading import read_result, result_info
from kernelgold_service.results.recording import NewResult, Outcome, record
from kernelgold_service.results.slots import Slot, find_slots
from kernelgold_service.runs.reading import own_run
from kernelgold_service.service import Service
from kernelgold_service.storage.blobs import INLINE_BYTES, Body
from kernelgold_service.storage.database import find
from kernelgold_service.storage.tables import ResultRow, RunRow, TokenRow

RESULTS_RECORDED = Metric("kernelgold_results", "Submissions recorded as results.", ["status"])


@dataclass(frozen=True)
class Entry:
    """What was submitted for one case: a body, or a status with its log."""

    case: str
    body: Body | None
    observations: Observations
    status: Status | None = None
    log: str = ""


def find_slot(service: Service, token: TokenRow, run_id: int, case: str) -> tuple[RunRow, Slot]:
    with service.database.read() as session:
        run = own_run(session, token, run_id)
        return run, find_slots(session, run, [case])[case]


def submit_outputs(service: Service, run: RunRow, slot: Slot, entry: Entry) -> ResultDetail:
    (result,) = _submit(service, run, {entry.case: slot}, [entry])
    with service.database.read() as session:
        return read_result(session, result.id)


def submit_batch(service: Service, token: TokenRow, run_id: int, batch: Batch) -> BatchAnswer:
    """All of a batch is recorded in one commit, or none of it."""
    if twice := [case for case, count in Counter(each.case for each in batch.submissions).items() if count > 1]:
        raise InvalidError(f"the batch holds {twice[0]} more than once")
    for each in batch.submissions:
        if [each.body, each.sha256, each.status].count(None) != 2:
            raise InvalidError(f"{each.case}: give exactly one of body, sha256 and status")
    offers = [each.sha256 for each in batch.submissions if each.sha256]
    try:
        return _attempt(service, token, run_id, batch.submissions, offers)
    except CollectedError:  # gc took an offered body meanwhile.
        return _attempt(service, token, run_id, batch.submissions, offers=[])


def _attempt(
    service: Service, token: TokenRow, run_id: int, submissions: Sequence[Submission], offers: Sequence[str]
) -> BatchAnswer:
    with service.database.read() as session:
        run = own_run(session, token, run_id)
        slots = find_slots(session, run, [each.case for each in submissions])
        held = service.blobs.held(session, offers)
    # A body that has rotted on disk must not be judged in place of the kernel's. Its upload mends it.
    held = {digest: body for digest, body in held.items() if body.is_intact()}
    entries, wanted = [], []
    with ExitStack() as spills:
        for each in submissions:
            body = Body.of(each.body) if each.body is not None else held.get(each.sha256 or "")
            if body and not body.stored and body.size > INLINE_BYTES:
                body = spills.enter_context(service.blobs.spilled(body))
            if body or each.status:
                entries.append(Entry(each.case, body, each.observations, each.status, each.message))
            else:
                wanted.append(each.case)
        results = _submit(service, run, slots, entries)
    pairs = zip(entries, results, strict=True)
    answers = [result_info(result, entry.case, slots[entry.case].golden) for entry, result in pairs]
    return BatchAnswer(results=answers, wanted=wanted)


def _submit(
    service: Service, run: RunRow, slots: dict[str, Slot], entries: Sequence[Entry]
) -> list[ResultRow | NewResult]:
    """Each entry's result."""
    results: dict[int, ResultRow | NewResult] = {}
    outcomes = {}
    for entry in entries:
        slot = slots[entry.case]
        try:
            if slot.result:
                results[slot.case_id] = _repeated(service, slot, entry)
            else:
                outcomes[slot.case_id] = _judge(service, run, slot, entry)
        except FormatError as error:
            raise type(error)(f"{entry.case}: {error}") from error
    if outcomes:
        results |= {result.case_id: result for result in _store(service, run, outcomes)}

    # Another request may have recorded a case while this one was judging it.
    if overtaken := [entry for entry in entries if slots[entry.case].case_id not in results]:
        with service.database.read() as session:
            taken = find_slots(session, run, [entry.case for entry in overtaken])
        for entry in overtaken:
            slot = taken[entry.case]
            results[slot.case_id] = _repeated(service, slot, replace(entry, body=outcomes[slot.case_id].body))
    return [results[slots[entry.case].case_id] for entry in entries]


def _judge(service: Service, run: RunRow, slot: Slot, entry: Entry) -> Outcome:
    """Its body is ready to be recorded."""
    body = entry.body
    if body is None:
        assert entry.status
        return Outcome(entry.status, observations=entry.observations, log=entry.log)
    arguments = service, run, slot.golden_blob, body, entry.observations
    if isinstance(body.source, bytes):
        report = judging.judge(*arguments)
    elif body.size > service.settings.queue_bytes:
        report = judging.judge_on_queue(*arguments)
        body = service.blobs.after_record(body)
    else:
        with service.blobs.staging(body):
            report = judging.judge(*arguments)
    return Outcome("pass" if report.passed else "fail", report, body, entry.observations)


def _store(service: Service, run: RunRow, outcomes: dict[int, Outcome]) -> list[NewResult]:
    with service.database.write() as session:
        results = record(session, find(session, RunRow, run.id, lock=True), outcomes)
        recorded = [outcomes[result.case_id] for result in results]
        # A random op gives new outputs in every run, and those that pass would fill the disk with nothing to show.
        brief = [each.body.digest for each in recorded if each.body and each.report and _is_random_pass(each.report)]
        service.blobs.record(session, filter(None, (each.body for each in recorded)), brief)
    for status, count in Counter(result.status for result in results).items():
        RESULTS_RECORDED.labels(status).inc(count)
    return results


def _is_random_pass(report: CaseReport) -> bool:
    return report.passed and bool(report.calls)


def _repeated(service: Service, slot: Slot, entry: Entry) -> ResultRow:
    """The slot's result, if the entry only repeats what led to it."""
    result = slot.result
    assert result
    if result.status == "missing":
        raise ConflictError(f"run {result.run_id} finished without {entry.case}; start a new run")
    if entry.status == result.status or (entry.body and _same_outputs(service, entry.body, result.outputs)):
        return result
    raise ConflictError(
        f"{entry.case} already has the result {result.status} in run {result.run_id}, "
        "which another submission cannot replace; start a new run"
    )


def _same_outputs(service: Service, body: Body, first: str | None) -> bool:
    if first == body.digest:
        return True
    submitted = tensors.digest(read_outputs(service, body))
    with service.database.read() as session:
        kept = service.blobs.get(session, first)
    return kept is not None and kept.is_intact() and tensors.digest(read_outputs(service, kept)) == submitted
