"""Verdicts a second on small cases in batches, beside a bare route that commits single SQLite rows."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import click

from benchmarks.server.bare import start_bare
from benchmarks.server.workload import BATCH, Caller, batches, calibrated_golden, new_body
from tests.support.goldens import publish, start_run
from tests.support.servers import start_server

SHAPE = (8, 128)


def publish_small(server, cases):
    goldens = [calibrated_golden(f"double/float16/small-{seed}", SHAPE, seed) for seed in range(cases)]
    publish(server, "small", goldens)
    return goldens


def small_runs(server, goldens, agents, batch=BATCH):
    """For each agent, the requests that submit new outputs for a whole run."""
    paths = [f"/api/v1/runs/{start_run(server, 'small', f'agent-{n}')['id']}/results" for n in range(agents)]
    bodies = [batches({golden.case.id: new_body(golden) for golden in goldens}, batch) for _ in paths]
    return [[(path, body) for body in each] for path, each in zip(paths, bodies, strict=True)]


def post_all(url, token, agents):
    """The seconds until all are answered, and the answers."""

    def post(requests):
        call = Caller(url, token)
        return [call("POST", *request) for request in requests]

    start = time.perf_counter()
    with ThreadPoolExecutor(len(agents)) as pool:
        answers = [answer for each in pool.map(post, agents) for answer in each]
    return time.perf_counter() - start, answers


@click.command(help=__doc__)
@click.option("--agents", default=8, show_default=True)
@click.option("--cases", default=512, show_default=True, help="In each agent's run.")
@click.option("--batch", default=BATCH, show_default=True)
@click.option("--rounds", default=5, show_default=True)
def main(agents, cases, batch, rounds):
    rows, verdicts = [], []
    with (
        TemporaryDirectory() as folder,
        start_server(Path(folder, "data")) as server,
        start_bare(Path(folder, "bare")) as url,
    ):
        goldens = publish_small(server, cases)
        singles = [("/row", json.dumps({"case": golden.case.id, "status": "pass"}).encode()) for golden in goldens]
        for _ in range(1 + rounds):
            rows.append(agents * cases / post_all(url, "", [singles] * agents)[0])
            seconds, answers = post_all(server.url, server.token, small_runs(server, goldens, agents, batch))
            statuses = [result["status"] for answer in answers for result in json.loads(answer)["results"]]
            assert statuses == ["pass"] * agents * cases
            verdicts.append(agents * cases / seconds)

    theirs, ours = median(rows[1:]), median(verdicts[1:])
    print(f"{agents} agents, {SHAPE} float16 under `calibrated`, {batch} a batch, median of {rounds}")
    print(f"bare route {theirs:8.0f} rows a second\nkernelgold {ours:8.0f} verdicts a second {ours / theirs:6.2f} x")


if __name__ == "__main__":
    main()
