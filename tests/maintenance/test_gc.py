import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch.nn.functional as F
from sqlalchemy import select, update

from kernelgold_goldens.formats import safetensors_bytes
from kernelgold_service.errors import CollectedError
from kernelgold_service.jobs import register_jobs
from kernelgold_service.maintenance.collecting import collect, collect_brief
from kernelgold_service.maintenance.verifying import verify
from kernelgold_service.storage.blobs import Body
from kernelgold_service.storage.columns import now
from kernelgold_service.storage.tables import BlobRow
from tests.support.built import built
from tests.support.built import outputs_of as drawn
from tests.support.goldens import make_golden, outputs_of, publish, start_run, submit, whole_run
from tests.support.servers import manage, service_of
from tests.support.stored import digest_of, history, offer, overwrite

SMALL, LARGE = make_golden("gc/float32/small"), make_golden("gc/float32/large", (512, 256))
TOPIC = {"environment": {"branch": "topic"}}


@pytest.fixture(scope="module", autouse=True)
def suite(server):
    publish(server, "gc", [SMALL, LARGE])


def both(scale):
    return {golden.case.id: outputs_of(golden, scale) for golden in (SMALL, LARGE)}


def test_only_old_outputs_and_strays_go(server, service):
    old, reused, latest = (whole_run(server, "gc", "t", both(scale)) for scale in (2, 3, 4))
    publish(server, "gc", [make_golden(SMALL.case.id, seed=9), LARGE])
    superseded = f"/api/v1/goldens/{SMALL.digest}/file"
    with service.database.write() as session:
        session.execute(update(BlobRow).values(used_at=now() - timedelta(days=31)))
    again = start_run(server, "gc", "t", **TOPIC)
    for case, outputs in both(3).items():
        assert offer(server, again, case, outputs)["wanted"] == []
    overwrite(service, "ab" * 32, b"left by a crash")
    before = history(server)

    assert manage(server.data, "gc", "--dry-run").startswith("Would remove 2 outputs older than 30 days")
    assert history(server) == before
    assert manage(server.data, "gc").endswith("and 1 stray files.\n")
    runs, results, goldens, *_ = history(server)
    assert (runs, goldens, server.http.get(superseded).status_code) == (before[0], before[2], 200)
    assert results == [each | ({"outputs_url": None} if each["run"] == old["id"] else {}) for each in before[1]]
    assert not {"ab" * 32, digest_of(both(2)[LARGE.case.id])} & set(service.blobs.store.digests())

    collect(service, 0)
    assert {result["run"] for result in history(server)[1] if result["outputs_url"]} == {latest["id"]}
    assert reused in history(server)[0]
    assert "--keep-days" in manage(server.data, "gc", "--keep-days", "nan", code=2)


@pytest.mark.parametrize(("keep_days", "minute", "kept"), [(None, 0, True), (30, 1, True), (30, 0, False)])
def test_the_server_applies_its_retention_rule_each_hour(server, keep_days, minute, kept):
    run = whole_run(server, "gc", "hourly", both(6), **TOPIC)
    with service_of(server.data, keep_days=keep_days) as service:
        with service.database.write() as session:
            session.execute(update(BlobRow).values(used_at=now() - timedelta(days=31)))
        register_jobs(service)
        queue = service.tasks._huey
        for task in queue.read_periodic(now().replace(minute=minute)):
            queue.execute(queue.deserialize_task(queue.serialize_task(task)))
    urls = [server.http.get(f"/api/v1/results/{result['id']}").json()["outputs_url"] for result in run["results"]]
    assert list(map(bool, urls)) == [kept, kept]


def test_passing_outputs_of_random_ops_go_even_if_nothing_else_does(server, service):
    golden = built("dropout/float32/64x131-p0.1")
    publish(server, "random", [golden])
    kernels = [F.dropout, F.dropout, lambda x, p, training: F.dropout(x, p) * 2, F.dropout]
    runs = [
        whole_run(server, "random", "t", {golden.case.id: drawn(lambda x, p, training, f=f: f(x, p, training), golden)})
        for f in kernels
    ]
    results = [run["results"][0] for run in runs]

    def kept():
        return [bool(server.http.get(f"/api/v1/results/{each['id']}").json()["outputs_url"]) for each in results]

    collect_brief(service)
    assert ([each["status"] for each in results], kept()) == (["pass", "pass", "fail", "pass"], [True] * 4)
    with service.database.write() as session:
        for blob in session.scalars(select(BlobRow)):
            blob.used_at -= timedelta(hours=2)
    collect_brief(service)
    assert kept() == [False, False, True, True]


def test_gc_between_the_steps_of_a_submission_leaves_no_row_without_its_file(service):
    content = safetensors_bytes(outputs_of(LARGE, 5))
    with service.blobs.spilled(Body.of(content)) as upload:
        service.blobs.stage(upload)
        collect(service, 0)
        with service.database.write() as session:
            service.blobs.record(session, [upload])
    assert b"".join(service.blobs.store.chunks(upload.digest)) == content

    with service.database.read() as session:
        offered = service.blobs.get(session, upload.digest)
    assert collect(service, 0).outputs == 1
    with pytest.raises(CollectedError), service.database.write() as session:
        service.blobs.record(session, [offered])
    assert verify(service.database, service.blobs.store, pytest.fail).damaged == 0


def test_gc_and_verify_race_with_uploads_and_offers_of_the_same_outputs(server, service):
    outputs, done = outputs_of(LARGE), threading.Event()

    def submitting(target):
        for turn in range(15):
            run = start_run(server, "gc", target, **TOPIC)
            results = offer(server, run, LARGE.case.id, outputs)["results"] if turn % 2 else []
            (result,) = results or [submit(server, run, LARGE.case.id, outputs).raise_for_status().json()]
            assert result["status"] == "pass"

    def repeating(work):
        total = 0
        while not done.is_set():
            total += work()
        return total

    with ThreadPoolExecutor(5) as pool:
        collected = pool.submit(repeating, lambda: collect(service, 0).outputs)
        damaged = pool.submit(repeating, lambda: verify(service.database, service.blobs.store, print).damaged)
        try:
            list(pool.map(submitting, "abc"))
        finally:
            done.set()
    assert (collected.result() > 0, damaged.result()) == (True, 0)
