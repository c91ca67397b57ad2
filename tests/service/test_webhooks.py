import hmac
import json
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from sqlalchemy import update

from kernelgold_service import jobs
from kernelgold_service.storage.columns import now
from kernelgold_service.storage.tables import DeliveryRow
from tests.support.goldens import make_golden, outputs_of, publish, start_run, submit, whole_run
from tests.support.servers import eventually, service_of, start_server

GOLDEN = make_golden("hook/float32/a")
CASE = GOLDEN.case.id


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with start_server(tmp_path_factory.mktemp("hooks"), {"KERNELGOLD_WEBHOOK_RETRY_SECONDS": "0.01"}) as running:
        publish(running, "hooks", [GOLDEN])
        yield running


@pytest.fixture
def hook(server, request):
    """A webhook for a target named after the test, to a receiver that first gives the statuses in `answers`."""
    heard, answers = [], []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            heard.append((self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response_only(answers.pop(0) if answers else 204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        threading.Thread(target=receiver.serve_forever, args=(0.01,)).start()
        terms = {"url": f"http://127.0.0.1:{receiver.server_port}/private-path", "target": request.node.name}
        added = server.http.post("/api/v1/webhooks", json=terms).json()
        yield added | {"heard": heard, "answers": answers}
        server.http.delete(f"/api/v1/webhooks/{added['id']}")
        receiver.shutdown()


def deliveries(server, hook, state=None):
    items = server.http.get(f"/api/v1/webhooks/{hook['id']}/deliveries").json()["items"]
    return [item for item in reversed(items) if state in (None, item["state"])]


def test_a_delivery_is_signed_and_retried(server, hook):
    hook["answers"].append(500)
    run = whole_run(server, "hooks", hook["target"], {CASE: outputs_of(GOLDEN, 2)})
    (delivery,) = eventually(lambda: deliveries(server, hook, "delivered"))
    assert delivery["attempts"] == len(hook["heard"]) == 2
    for headers, body in hook["heard"]:
        assert headers["Kernelgold-Signature"] == "sha256=" + hmac.digest(hook["secret"].encode(), body, "sha256").hex()
        assert headers["Kernelgold-Delivery"] == str(delivery["id"])
        assert json.loads(body)["results"] == run["results"]
    assert "private-path" not in server.log.read_text() + server.http.get("/api/v1/audit").text
    assert hook["secret"] not in server.http.get("/api/v1/webhooks").text


def test_only_new_failures_on_the_main_branch_are_told(server, hook):
    def run(outcome, target=hook["target"], **environment):
        outcome = outcome if isinstance(outcome, str) else outputs_of(GOLDEN, outcome)
        return whole_run(server, "hooks", target, {CASE: outcome}, environment=environment)["id"]

    run(1)
    run(2, branch="topic")
    run(2, "another target")
    broken = run(2)
    run(2)
    run(1)
    dropped = run("unsupported")
    assert [delivery["run"] for delivery in deliveries(server, hook)] == [broken, dropped]


def test_a_run_that_did_not_judge_a_failure_does_not_make_it_new(server, hook):
    wrong, right = {CASE: outputs_of(GOLDEN, 2)}, {CASE: outputs_of(GOLDEN)}
    nights = [wrong, {}, wrong, {CASE: "unsupported"}, wrong, right, {}, wrong]
    runs = [whole_run(server, "hooks", hook["target"], outcomes)["id"] for outcomes in nights]
    assert [runs.index(delivery["run"]) for delivery in deliveries(server, hook)] == [0, 1, 6, 7]


def test_an_abandoned_run_is_told_once_even_if_its_task_is_lost(server, hook, monkeypatch):
    submit(server, start_run(server, "hooks", hook["target"]), CASE, "error")
    with service_of(server.data, abandon_seconds=1e-6) as service:
        jobs.register_jobs(service)
        with monkeypatch.context() as crashing:
            crashing.setattr(service.tasks, "enqueue", lambda *_: None)
            jobs.announce_abandoned(service)
            jobs.announce_abandoned(service)
        assert [delivery["state"] for delivery in deliveries(server, hook)] == ["pending"]
        with service.database.write() as session:
            session.execute(
                update(DeliveryRow).filter_by(webhook_id=hook["id"]).values(due_at=now() - timedelta(hours=1))
            )
        service.tasks.requeue_lost()
    assert eventually(lambda: deliveries(server, hook, "delivered"))[0]["attempts"] == 1
