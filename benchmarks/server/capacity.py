"""What one result costs each part of a cluster, in CPU time and in bytes. It needs what tests/cluster/run needs."""

import hashlib
import json
import os
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import psycopg

from benchmarks.server.throughput import post_all, publish_small
from benchmarks.server.workload import BATCH, Caller, batches, calibrated_golden, new_body
from tests.cluster.services import services
from tests.support.cluster import cluster_env
from tests.support.goldens import finish, publish, start_run
from tests.support.servers import eventually, start_server

PARTS = {"serve": "replica", "worker": "worker", "postgres": "PostgreSQL", "weed": "SeaweedFS"}
AGENTS = 4
A_DAY, A_SECOND, NEW_SHARE = 10_000_000, 700, 0.1


def cpu_seconds():
    """By part, of each child of this process with all below it."""

    def below(pid):
        return [child for task in Path(f"/proc/{pid}/task").glob("*/children") for child in task.read_text().split()]

    def ticks(pid):
        own_and_ended = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
        return sum(map(int, own_and_ended)) + sum(map(ticks, below(pid)))

    used = Counter()
    for pid in below(os.getpid()):
        words = {Path(word).name for word in Path(f"/proc/{pid}/cmdline").read_text().split("\0")}
        for word in words & PARTS.keys():
            used[PARTS[word]] += ticks(pid) / os.sysconf("SC_CLK_TCK")
    return used


def run_all(server, suite, bodies, offered):
    """A whole run for each agent, as the agent does it: offers first, then the bodies that are wanted."""
    runs = [start_run(server, suite, f"agent-{number}") for number in range(AGENTS)]
    requests = []
    for run, own in zip(runs, bodies, strict=True):
        offers = [{"case": case, "sha256": hashlib.sha256(body).hexdigest()} for case, body in own.items()]
        contents = [json.dumps({"submissions": offers[at : at + BATCH]}) for at in range(0, len(offers), BATCH)]
        contents += batches(own) if suite == "small" and not offered else []
        requests.append([(f"/api/v1/runs/{run['id']}/results", content) for content in contents])
    post_all(server.url, server.token, requests)
    for run, own in zip(runs, bodies, strict=True):
        if suite == "large" and not offered:
            for case in run["cases"]:
                Caller(server.url, server.token)("PUT", case["result_url"], own[case["id"]])
        assert finish(server, run)["passed"]


def show(size, new, unchanged, results):
    """The cost of one result of each kind, and then of a fleet's mix of them."""
    for kind, total in (("new", new), ("unchanged", unchanged)):
        times = "".join(f"{total[part] / results * 1e3:9.2f} ms" for part in PARTS.values())
        sizes = "".join(f"{total[name] / results / 1e3:9.1f} kB" for name in ("history", "WAL"))
        print(f"{f'{size}, {kind}':24}{times}{sizes}")
    mixed = {name: (NEW_SHARE * new[name] + (1 - NEW_SHARE) * unchanged[name]) / results for name in new | unchanged}
    cores = "".join(f"{mixed.get(part, 0) * A_SECOND:6.1f} cores" for part in PARTS.values())
    print(f"{f'{size}, {A_SECOND} a second':24}{cores}{mixed['history'] * A_DAY / 1e9:5.0f} GB/day")


@click.command(help=__doc__)
@click.option("--cases", default=256, show_default=True, help="Small ones in a run.")
@click.option("--rounds", default=8, show_default=True)
def main(cases, rounds):
    with services(), TemporaryDirectory() as folder:
        url = cluster_env(Path(folder))["KERNELGOLD_DATABASE_URL"]
        with start_server(Path(folder)) as server, psycopg.connect(url, autocommit=True) as database:

            def ask(query):
                return database.execute(query).fetchone()[0]

            def used():
                eventually(lambda: not ask("SELECT count(due_at) FROM watches"))
                tables = " + ".join(f"pg_total_relation_size('{name}')" for name in ("results", "evidence", "runs"))
                sizes = {"history": ask(f"SELECT {tables}"), "WAL": int(ask("SELECT pg_current_wal_lsn() - '0/0'"))}
                return Counter({**cpu_seconds(), **sizes})

            large = [calibrated_golden(f"double/float16/large-{seed}", (512, 1024), seed) for seed in range(16)]
            publish(server, "large", large)
            small = publish_small(server, cases)
            print(f"{'':24}" + "".join(f"{name:>12}" for name in (*PARTS.values(), "history", "WAL")))
            for suite, size, goldens in (("small", "2 KiB", small), ("large", "1 MiB", large)):
                costs = {False: Counter(), True: Counter()}
                for number in range(1 + rounds):
                    bodies = [{golden.case.id: new_body(golden) for golden in goldens} for _ in range(AGENTS)]
                    for offered, total in costs.items():
                        before = used()
                        run_all(server, suite, bodies, offered)
                        total.update(used() - before if number else {})
                    database.execute("ANALYZE")  # As autovacuum does within a minute.
                show(size, costs[False], costs[True], results=rounds * AGENTS * len(goldens))


if __name__ == "__main__":
    main()
