"""Large bodies are judged on the task queue, and the answers do not show it."""

import pickle

import numpy as np
import pytest
from sqlalchemy import func, select

from kernelgold_goldens.formats import safetensors_bytes
from kernelgold_service.storage.tables import JudgementRow
from tests.support.goldens import make_golden, outputs_of, publish, start_run, submit
from tests.support.stored import offer

GOLDEN = make_golden("queued/float32/large", (1024, 1024))
CASE = GOLDEN.case.id


def test_a_queued_judgement_is_answered_like_any_other(server, service):
    publish(server, "queued", [GOLDEN])
    run, wrong = start_run(server, "queued", "t"), outputs_of(GOLDEN)
    wrong["out"][7, 9] = np.nan
    assert submit(server, run, CASE, safetensors_bytes(wrong)[:-1]).json()["error"]["code"] == "unreadable"
    failed = submit(server, run, CASE, wrong).json()
    assert (failed["status"], server.http.get(failed["outputs_url"]).content) == ("fail", safetensors_bytes(wrong))
    assert submit(server, run, CASE, wrong).json() == failed
    assert submit(server, run, CASE, outputs_of(GOLDEN)).status_code == 409

    (offered,) = offer(server, start_run(server, "queued", "t"), CASE, wrong)["results"]
    assert offered["findings"] == failed["findings"]
    assert submit(server, start_run(server, "queued", "t"), CASE, outputs_of(GOLDEN)).json()["status"] == "pass"
    with service.database.read() as session:
        assert session.scalar(select(func.count()).select_from(JudgementRow)) == 4


def test_a_pickle_in_the_queue_is_not_loaded(service):
    with pytest.raises(ValueError, match="expected value"):
        service.tasks._huey.deserialize_task(pickle.dumps("anything"))
