"""Every page and GET route, at a tenth of a lab's history and at all of it."""

import shutil
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from urllib.parse import urlencode

import click
from fastapi.openapi.utils import get_flat_params
from fastapi.routing import iter_route_contexts

from benchmarks.server import lab
from benchmarks.server.workload import Caller, conclude
from kernelgold_service.app import ROUTERS
from tests.support.servers import start_server

_NEEDED = {"suite": lab.SUITE, "target": lab.TARGETS[0], "before": 1}
_FILTERS = _NEEDED | {"mode": "eager", "op": "op0", "dtype": "float16", "status": "fail", "change": "new"}
_FILTERS |= {"only": lab.TARGETS[1], "state": "abandoned", "page": 2, "after": 150}
_NOT_ABOUT_HISTORY = ("/static/", "/docs", "/openapi.json", "/signin")


def last_runs(server, count):
    """Found without reading a whole run, which would warm a cache."""
    return server.http.get("/api/v1/runs", params={"limit": count}).json()["items"]


def requests(server, run, number):
    """By a name that both sizes share: each route, alone and with each filter that it takes."""
    case = f"op0/float16/case-{2 * lab.OPS * number}"
    (result,) = server.http.get(f"/api/v1/cases/{case}/history?target={run['target']}&limit=1").json()["items"]
    values = dict(zip(("op", "dtype", "label"), case.split("/"), strict=True))
    values |= {"run_id": run["id"], "result_id": result["id"], "digest": result["golden"], "name": lab.SUITE}
    values |= {"preview_id": 1, "webhook_id": 1, "waiver_id": 1, "target": run["target"]}
    needed = _NEEDED | {"after": run["id"]}
    found = {}
    for route in (route for router in ROUTERS for route in iter_route_contexts(router.routes)):
        if "GET" not in route.methods or route.path.startswith(_NOT_ABOUT_HISTORY):
            continue
        query = [field for field in get_flat_params(route.dependant) if field.field_info.in_.value == "query"]
        required = {field.alias: needed[field.alias] for field in query if field.field_info.is_required()}
        extras = [{field.alias: _FILTERS[field.alias]} for field in query if field.alias in _FILTERS.keys() - required]
        for extra in ({}, *extras):
            name = f"{route.path}?{urlencode(extra)}".rstrip("?")
            found[name] = f"{route.path_format.format(**values)}?{urlencode(required | extra)}"
    return found


def build(small, large, results, cases, broken):
    with start_server(small) as server:
        goldens = lab.publish_lab(server, cases)
        lab.run_night(server, goldens)
        lab.add_triage(server, goldens)
    lab.repeat_first_night(small, results // 10)
    shutil.copytree(small, large)
    lab.repeat_first_night(large, results)
    for data in (small, large):
        lab.slow_down(data)
        with start_server(data) as server:
            lab.run_night(server, goldens, slow=True, broken=broken)


def measure(callers, rounds):
    """Each server's times in milliseconds, given its path in each round. They take turns, to meet the same machine."""
    times = [[] for _ in callers]
    for paths in rounds:
        for call, path, column in zip(callers, paths, times, strict=True):
            start = time.perf_counter()
            call("GET", path)
            column.append((time.perf_counter() - start) * 1e3)
    return times


@click.command(help=__doc__)
@click.option("--results", default=5_000_000, show_default=True)
@click.option("--cases", default=1000, type=click.IntRange(400), show_default=True, help="Run on ten targets nightly.")
@click.option("--rounds", default=7, type=click.IntRange(1, len(lab.TARGETS)), show_default=True)
@click.option("--keep", type=click.Path(path_type=Path), help="Keep the histories here, and reuse them as built.")
@click.option("--broken", is_flag=True, help="Build them to end with a night on which half of all cases fail.")
def main(results, cases, rounds, keep, broken):
    with TemporaryDirectory() as temporary:
        folders = [Path(keep or temporary, name) for name in ("small", "large")]
        if not folders[1].exists():
            build(*folders, results, cases, broken)
        with start_server(folders[0]) as small, start_server(folders[1]) as large:
            servers = small, large
            callers = [Caller(server.url, server.token) for server in servers]
            # Each round asks about another run, case and result, so that no cache flatters a route.
            runs = list(zip(*(last_runs(server, rounds) for server in servers), strict=True))
            paths = [[requests(*each, n) for each in zip(servers, pair, strict=True)] for n, pair in enumerate(runs)]
            ceiling, missed = max(200, 10 * median(measure(callers, [["/healthz"] * 2] * rounds)[1])), 0
            sizes = "".join(f"{run['id'] * run['coverage']['total']:12,}" for run in runs[0])
            print(f"{'median at this many results':70}{sizes}{'ratio':>8}{'first time':>12}")
            for name in paths[0][0]:
                times = measure(callers, [[each[name] for each in pair] for pair in paths])
                few, many = map(median, times)
                bad = many > min(2 * few, ceiling)
                missed += bad
                figures = f"{few:9.1f} ms{many:9.1f} ms{many / few:6.2f} x{times[1][0]:9.1f} ms"
                print(f"{name:70}{figures}{'  MISSED' * bad}", flush=True)
    conclude(not missed, f"all {len(paths[0][0])} at most twice as slow, and under {ceiling:.0f} ms")


if __name__ == "__main__":
    main()
