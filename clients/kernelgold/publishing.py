"""Putting a suite on a server, building and uploading only what it lacks."""

import tempfile
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from kernelgold.api.routes import Api, checked_suite_name
from kernelgold.progress import Progress
from kernelgold_goldens.golden.contents import Golden
from kernelgold_goldens.golden.file import write_golden
from kernelgold_goldens.suites import Suite
from kernelgold_goldens.wire.suites import GoldenQuery, SuiteChange, SuiteRequest
from kernelgold_goldens.wording import listed


def publish_suite(api: Api, suite: Suite, name: str, *, merge: bool, progress: Progress) -> SuiteChange:
    """The suite changes in the last request, so an interruption leaves it as it was."""
    checked_suite_name(name)
    known = api.known_goldens([GoldenQuery(case=each.id, recipe=each.recipe) for each in suite.entries if each.recipe])
    wanted = [entry for entry in suite.entries if entry.id not in known]
    progress.begin(len(wanted))
    with ThreadPoolExecutor(1) as uploader:
        upload: Future[None] | None = None
        goldens = suite.build(wanted)
        for entry in wanted:
            progress.working_on(entry.id)
            built = next(goldens)
            for warning in built.warnings:
                progress.warn(warning if entry.id in warning else f"{entry.id}: {warning}")
            if upload:
                upload.result()
            upload = uploader.submit(_upload, api, entry.id, built.path, built.digest)
            known[entry.id] = built.digest
            progress.advance()
        if upload:
            upload.result()
    digests = [known[entry.id] for entry in suite.entries]
    recipes = {known[entry.id]: entry.recipe for entry in wanted if entry.recipe}
    request = SuiteRequest(goldens=digests, merge=merge, policies=suite.policies, recipes=recipes)
    return _set_suite(api, name, request, progress)


def add_goldens(api: Api, name: str, goldens: Sequence[Golden], progress: Progress) -> SuiteChange:
    """The suite keeps the other cases that it lists."""
    checked_suite_name(name)
    for golden in goldens:
        upload_golden(api, golden)
    return _set_suite(api, name, SuiteRequest(goldens=[each.digest for each in goldens], merge=True), progress)


def upload_golden(api: Api, golden: Golden) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_golden(path := Path(folder, "golden.h5"), golden)
        _upload(api, golden.case.id, path, golden.digest)


def _set_suite(api: Api, name: str, request: SuiteRequest, progress: Progress) -> SuiteChange:
    change = api.set_suite(name, request)
    for other, cases in change.also_changed.items():
        progress.warn(
            f"the suite {other} shares {listed(cases)}, and has the new goldens too. "
            "To keep the suites apart, roll those cases back and give these another label"
        )
    return change


def _upload(api: Api, case: str, path: Path, digest: str) -> None:
    if not api.known_goldens([GoldenQuery(case=case, digest=digest)]):
        api.upload_golden(path, digest)
