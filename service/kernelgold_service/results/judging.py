"""Judging one body: a small one in the request's thread, a large one on the task queue."""

import os
import threading
import time
from functools import partial

from prometheus_client import Histogram

from kernelgold_goldens.errors import FormatError, KernelgoldError, LimitError
from kernelgold_goldens.verdicts.judging import judge_case
from kernelgold_goldens.verdicts.records import CaseReport, Observations
from kernelgold_service.errors import BlobError, StorageError, UnavailableError
from kernelgold_service.goldens.files import open_golden
from kernelgold_service.results.outputs import read_outputs
from kernelgold_service.service import Service
from kernelgold_service.storage.blobs import Body
from kernelgold_service.storage.columns import now
from kernelgold_service.storage.database import find
from kernelgold_service.storage.tables import JudgementRow, RunRow

JUDGE_SECONDS = Histogram("kernelgold_judge_seconds", "Time to read and judge one case.")
# More at once would only add to the memory in use, and starve the threads that serve pages.
_CORES = threading.Semaphore(max(4, os.cpu_count() or 1))
_ERRORS = {each.__name__: each for each in (FormatError, LimitError, UnavailableError)}
_POLL_SECONDS = 0.05
_LEASES_WITHOUT_WORKER = 10


def judge(service: Service, run: RunRow, golden_blob: str, body: Body, observations: Observations) -> CaseReport:
    golden = open_golden(service.blobs.store, golden_blob)
    with _CORES, JUDGE_SECONDS.time():
        outputs = read_outputs(service, body)
        return judge_case(
            golden, outputs, rules=run.rules, allow=run.allow, observations=observations, min_speedup=run.min_speedup
        )


def judge_on_queue(service: Service, run: RunRow, golden_blob: str, body: Body, seen: Observations) -> CaseReport:
    """Store the body and wait for a worker's report. Only the caller records a result, so none can be doubled."""
    service.blobs.stage(body)
    with service.database.write() as session:
        service.blobs.record(session, [body])
        row = JudgementRow(run_id=run.id, golden_blob=golden_blob, outputs=body.digest, observations=seen)
        session.add(row)
    service.tasks.enqueue(JudgementRow, row.id)
    row = _ended(service, row.id)
    if row.report is None:
        raise _ERRORS.get(row.error_kind or "", StorageError)(row.error)
    return row.report


def work_out(service: Service, judgement_id: int) -> None:
    """The worker's side."""
    end = partial(service.tasks.end, JudgementRow, judgement_id)
    with service.database.read() as session:
        row = find(session, JudgementRow, judgement_id)
        run = find(session, RunRow, row.run_id)
        body = service.blobs.get(session, row.outputs)
    try:
        if body is None:
            raise BlobError(row.outputs, "missing")
        end(report=judge(service, run, row.golden_blob, body, row.observations))
    except KernelgoldError as error:
        end(error=str(error), error_kind=type(error).__name__)
    except Exception:
        end(error="a worker failed to judge this; its log has the cause")
        raise


def _ended(service: Service, judgement_id: int) -> JudgementRow:
    lease = service.settings.lease_seconds
    for _ in range(_LEASES_WITHOUT_WORKER):
        deadline = time.monotonic() + lease
        while time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            with service.database.read() as session:
                row = find(session, JudgementRow, judgement_id)
            if row.due_at is None:
                return row
            if row.claimed_until and row.claimed_until > now():
                deadline = time.monotonic() + _POLL_SECONDS * 4
        service.tasks.requeue_lost()
    service.tasks.end(JudgementRow, judgement_id)
    raise UnavailableError("no worker judged these outputs; is kernelgold-server worker running?")
