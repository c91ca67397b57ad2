"""Results with what changed about them: each target's latest on the main branch, or one run's."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, get_args

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from kernelgold_goldens.wire.common import MAX_CASES
from kernelgold_goldens.wire.history import CaseState, Change, Lapse, Mark
from kernelgold_goldens.wire.runs import Status
from kernelgold_service.history.filters import Scope, StateFilter
from kernelgold_service.results.standing import BAD
from kernelgold_service.storage.tables import CaseRow, ResultRow, RunRow, StandingRow
from kernelgold_service.waivers.matching import WAIVABLE, Failure, live_waivers

FAILING = StandingRow.status.in_(WAIVABLE)
NOTEWORTHY = (
    FAILING
    | StandingRow.flaky
    | ((StandingRow.status == "pass") & StandingRow.previous_status.in_(BAD))
    | ((StandingRow.status == "unsupported") & (StandingRow.previous_status == "pass"))
)
"""The standing rows that have a change."""
_URGENCY = {change: rank for rank, change in enumerate((*get_args(Change), None))}
_RESULTS = select(
    CaseRow.name, ResultRow.id, ResultRow.status, ResultRow.margin, ResultRow.kernel_time, ResultRow.finding
)


class State(NamedTuple):
    """A question can go over thousands of these. Only the few that it shows become the costlier `CaseState`."""

    case: str
    target: str
    mode: str
    result: int
    status: Status
    margin: float | None
    kernel_time: float | None
    finding: str | None
    change: Change | None
    flaky: bool = False
    lapsed: Lapse | None = None

    @property
    def op(self) -> str:
        return self.case.partition("/")[0]

    @property
    def dtype(self) -> str:
        return self.case.split("/")[1]

    @property
    def mark(self) -> Mark:
        return "waived" if self.change == "waived" else self.status


def standing_states(session: Session, scope: Scope, *conditions: ColumnElement[bool]) -> list[State]:
    """Waivers apply as they are now, so one that has expired since the run no longer hides a failure."""
    series, waivers = scope.series(session), live_waivers(session)
    more = (StandingRow.series_id, StandingRow.previous_status, StandingRow.first_bad_id, StandingRow.last_good_at)
    query = (
        _RESULTS.add_columns(*more, StandingRow.flaky)
        .join_from(StandingRow, ResultRow, ResultRow.id == StandingRow.result_id)
        .join(CaseRow, CaseRow.id == StandingRow.case_id)
        .where(StandingRow.series_id.in_(series), StandingRow.case_id.in_(scope.case_ids(session)), *conditions)
    )
    names = {series_id: (row.target, row.mode) for series_id, row in series.items()}
    states = []
    for row in session.connection().execute(query).all():
        case, result, status, margin, time, finding, series_id, previous, first_bad, last_good_at, flaky = row
        waived = False
        lapsed: Lapse | None = None
        if status in WAIVABLE and waivers.selecting(case):
            failure = Failure(case, series[series_id], status, finding, margin, last_good_at)
            effects = {effect for _, effect in waivers.effects(failure)}
            waived = "covered" in effects
            if effects and not waived:
                lapsed = "worsened" if "worsened" in effects else "returned"
        # A night on which a failing case was not judged does not make its failure new.
        if status in BAD and first_bad != result:
            previous = status
        (target, mode), change = names[series_id], _change(status, previous, waived)
        states.append(State(case, target, mode, result, status, margin, time, finding, change, flaky, lapsed))
    return states


def run_states(session: Session, run: RunRow) -> list[State]:
    """Waivers apply as they did when each result was recorded."""
    query = _RESULTS.add_columns(ResultRow.previous_status, ResultRow.waiver_id).join_from(ResultRow, CaseRow)
    rows = session.connection().execute(query.where(ResultRow.run_id == run.id)).all()
    target, mode = run.series.target, run.series.mode
    return [
        State(case, target, mode, result, status, margin, time, finding, _change(status, previous, waiver is not None))
        for case, result, status, margin, time, finding, previous, waiver in rows
    ]


def _change(status: Status, previous: Status | None, waived: bool) -> Change | None:
    if waived:
        return "waived"
    if status in BAD:
        return "still" if previous in BAD else "new"
    if status == "unsupported":
        return "new" if previous == "pass" else None
    if status == "missing":
        return "missing"
    return "fixed" if previous in BAD else None


def narrowed(states: list[State], wanted: StateFilter) -> list[State]:
    if wanted == StateFilter():
        return states
    return [
        state
        for state in states
        if wanted.status in (None, state.status, state.mark)
        and (wanted.change in (None, state.change) or (wanted.change == "flaky" and state.flaky))
        and wanted.finding in (None, state.finding)
        and (not wanted.op or wanted.op == state.op)
        and (not wanted.dtype or wanted.dtype == state.dtype)
    ]


def urgency(state: State | CaseState) -> tuple[int, float, str, str]:
    """A sort key: new failures first, and within each kind the largest margin."""
    return _URGENCY[state.change], -(state.margin or 0), state.case, state.target


def count_changes(states: Collection[State]) -> dict[Change, int]:
    counts = Counter([state.change for state in states])
    counts["flaky"] = sum(state.flaky for state in states)
    return {change: counts[change] for change in get_args(Change)}


def shown(session: Session, states: Sequence[State]) -> list[CaseState]:
    told = messages(session, states)
    return [CaseState(**state._asdict(), message=told.get(state.result)) for state in states]


def messages(session: Session, states: Iterable[State]) -> dict[int, str]:
    """By result, its first finding."""
    ids = [state.result for state in states if state.finding]
    found = {}
    for start in range(0, len(ids), MAX_CASES):
        query = select(ResultRow.id, ResultRow.findings).where(ResultRow.id.in_(ids[start : start + MAX_CASES]))
        found |= {result: str(findings[0]) for result, findings in session.connection().execute(query)}
    return found
