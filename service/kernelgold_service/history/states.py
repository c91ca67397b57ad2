"""Results with what changed about them: each target's latest on the main branch, or one run's."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, get_args

from sqlalchemy import ColumnElement, SQLColumnExpression, case, select
from sqlalchemy.orm import Session

from kernelgold_goldens.wire.history import CaseState, Change, Lapse, Mark
from kernelgold_goldens.wire.runs import Status
from kernelgold_service.history.filters import Scope, StateFilter
from kernelgold_service.results.standing import BAD, LAST_JUDGED_STATUS
from kernelgold_service.storage.tables import CaseRow, ResultRow, RunRow, SeriesRow, StandingRow
from kernelgold_service.waivers.effects import standing_matches
from kernelgold_service.waivers.matching import live_waivers

Condition: TypeAlias = ColumnElement[bool]
_URGENCY = {change: rank for rank, change in enumerate((*get_args(Change), None))}


def _change(status: SQLColumnExpression[Status], previous: SQLColumnExpression[Status | None], still: Condition) -> Any:
    """Waivers aside. `still` tells a failure that is not new."""
    return case(
        (status == "pass", case((previous.in_(BAD), "fixed"))),
        (status == "unsupported", case((previous == "pass", "new"))),
        (status == "missing", "missing"),
        (still, "still"),
        else_="new",
    )


# A night on which a failing case was not judged does not make its failure new.
_CHANGE = _change(StandingRow.status, StandingRow.previous_status, StandingRow.first_bad_id != StandingRow.result_id)
_WAS = case(
    (ResultRow.previous_status.in_(("missing", "unsupported")), LAST_JUDGED_STATUS), else_=ResultRow.previous_status
)
_RUN_CHANGE = case(
    (ResultRow.waiver_id.is_not(None), "waived"),
    else_=_change(ResultRow.status, ResultRow.previous_status, _WAS.in_(BAD)),
)
NOTEWORTHY = _CHANGE.is_not(None) | StandingRow.flaky
_STATES = select(CaseRow.name, SeriesRow.target, SeriesRow.mode, ResultRow.id, ResultRow.status).add_columns(
    ResultRow.margin, ResultRow.kernel_time, ResultRow.finding
)
_FINDINGS = case((ResultRow.finding.is_not(None), ResultRow.findings))
_STANDING = (
    _STATES.add_columns(_CHANGE, StandingRow.flaky)
    .join_from(StandingRow, ResultRow, ResultRow.id == StandingRow.result_id)
    .join(CaseRow, CaseRow.id == StandingRow.case_id)
    .join(SeriesRow, SeriesRow.id == StandingRow.series_id)
)
_OF_RUN = (
    _STATES.add_columns(_RUN_CHANGE).join_from(ResultRow, CaseRow).join(SeriesRow, SeriesRow.id == ResultRow.series_id)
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

    def fits(self, wanted: StateFilter) -> bool:
        return (
            (not wanted.status or wanted.status in (self.status, self.mark))
            and (not wanted.change or wanted.change == self.change or (wanted.change == "flaky" and self.flaky))
            and (not wanted.finding or wanted.finding == self.finding)
            and (not wanted.op or wanted.op == self.op)
            and (not wanted.dtype or wanted.dtype == self.dtype)
        )

    def record(self, message: str | None = None) -> CaseState:
        return CaseState(**self._asdict(), message=message)


def standing_states(session: Session, scope: Scope, *conditions: Condition) -> list[State]:
    conditions = (*conditions, *scope.standing(session))
    waive = _waiving(session, conditions)
    return [waive(State(*row)) for row in session.connection().execute(_STANDING.where(*conditions)).all()]


def whole_standing(session: Session, scope: Scope, wanted: StateFilter) -> Iterator[list[tuple[State, str | None]]]:
    """States with their messages, target by target and a few hundred at a time."""
    conditions = (wanted.cases, *scope.standing(session))
    waive = _waiving(session, conditions)
    query = _STANDING.add_columns(_FINDINGS).where(*conditions).order_by(StandingRow.series_id, StandingRow.case_id)
    for rows in session.connection().execute(query).partitions(250):
        told = ((waive(State(*columns)), findings and str(findings[0])) for *columns, findings in rows)
        yield [(state, message) for state, message in told if state.fits(wanted)]


def _waiving(session: Session, conditions: Sequence[Condition]) -> Callable[[State], State]:
    """Waivers apply as they are now, so one that has expired since the run no longer hides a failure."""
    effects = defaultdict(set)
    for match in standing_matches(session, live_waivers(session), *conditions):
        effects[match.result].add(match.effect)

    def waive(state: State) -> State:
        if not (its := effects.get(state.result)):
            return state
        if "covered" in its:
            return state._replace(change="waived")
        return state._replace(lapsed="worsened" if "worsened" in its else "returned")

    return waive


def run_states(session: Session, run: RunRow) -> list[State]:
    """Waivers apply as they did when each result was recorded."""
    return [State(*row) for row in session.connection().execute(_OF_RUN.where(ResultRow.run_id == run.id)).all()]


def urgency(state: State | CaseState) -> tuple[int, float, str, str]:
    """A sort key: new failures first, and within each kind the largest margin."""
    return _URGENCY[state.change], -(state.margin or 0), state.case, state.target


def count_changes(states: Collection[State]) -> dict[Change, int]:
    counts = Counter([state.change for state in states])
    counts["flaky"] = sum(state.flaky for state in states)
    return {change: counts[change] for change in get_args(Change)}


def shown(session: Session, states: Sequence[State]) -> list[CaseState]:
    """With their messages, which are costly to load."""
    query = select(ResultRow.id, _FINDINGS).where(ResultRow.id.in_([state.result for state in states]))
    messages = {result: findings and str(findings[0]) for result, findings in session.connection().execute(query)}
    return [state.record(messages[state.result]) for state in states]
