"""How each target is doing on the main branch."""

from collections import Counter, defaultdict
from collections.abc import Collection

from sqlalchemy import ColumnElement, func, select, true
from sqlalchemy.orm import Session

from kernelgold_goldens.wire.history import Change, Health, Mark, Overview, TargetState
from kernelgold_goldens.wire.runs import RunSummary
from kernelgold_service.history.changes import failure_groups
from kernelgold_service.history.filters import Scope
from kernelgold_service.history.states import NOTEWORTHY, State, count_changes, standing_states
from kernelgold_service.runs.reading import in_state, matching_runs, run_summary
from kernelgold_service.settings import Settings
from kernelgold_service.storage.tables import CaseRow, RunRow, SeriesRow, StandingRow, SuiteCaseRow, SuiteRow

WORST_FIRST: tuple[Health, ...] = ("failing", "partial", "running", "passing")


def overview(session: Session, settings: Settings, scope: Scope) -> Overview:
    states = standing_states(session, scope, NOTEWORTHY)
    return Overview(targets=_targets(session, settings, scope, states), groups=failure_groups(session, states))


def health(session: Session, settings: Settings, scope: Scope) -> Health | None:
    """The worst of the targets speaks for them all."""
    targets = _targets(session, settings, scope, standing_states(session, scope, NOTEWORTHY))
    return targets[0].health if targets else None


def branch_runs(session: Session, settings: Settings, scope: Scope) -> list[RunSummary]:
    """The last few on other branches, from among the recent runs."""
    recent = RunRow.id > select(func.max(RunRow.id) - 500).correlate(None).scalar_subquery()
    query = matching_runs(session, settings, **vars(scope)).where(recent, ~RunRow.on_main)
    return [run_summary(settings, run) for run in session.scalars(query.order_by(RunRow.id.desc()).limit(5))]


def latest_runs(session: Session, scope: Scope, *conditions: ColumnElement[bool]) -> dict[tuple[int, int], RunRow]:
    """The last run on the main branch, by series and suite. Each is one step into an index."""
    theirs = (RunRow.series_id == SeriesRow.id) & (RunRow.on_main == true()) & (RunRow.suite_id == SuiteRow.id)
    last = select(RunRow.id).where(theirs, *conditions).order_by(RunRow.id.desc()).limit(1).scalar_subquery()
    pairs = select(last).join_from(SeriesRow, SuiteRow, true()).where(SeriesRow.id.in_(scope.series(session)))
    ids = session.scalars(pairs.where(SuiteRow.name == scope.suite) if scope.suite else pairs)
    runs = session.scalars(select(RunRow).where(RunRow.id.in_([each for each in ids if each])))
    return {(run.series_id, run.suite_id): run for run in runs}


def _targets(session: Session, settings: Settings, scope: Scope, states: list[State]) -> list[TargetState]:
    latest, ended = latest_runs(session, scope), latest_runs(session, scope, ~in_state(settings, "open"))
    listed = defaultdict(set)
    for suite_id, case in session.execute(select(SuiteCaseRow.suite_id, CaseRow.name).join(CaseRow)):
        listed[suite_id].add(case)
    by_series = defaultdict(list)
    for state in states:
        by_series[state.target, state.mode].append(state)
    statuses = _statuses(session, scope)

    targets = []
    for key, run in latest.items():
        cases = listed[run.suite_id]
        own = [state for state in by_series[run.series.target, run.series.mode] if state.case in cases]
        waived = [state.status for state in own if state.change == "waived"]
        marks, changes = marks_of(statuses[key], waived, len(cases)), count_changes(own)
        targets.append(
            TargetState(
                target=run.series.target,
                mode=run.series.mode,
                suite=run.suite.name,
                health=_health(marks, changes, ended.get(key)),
                marks=marks,
                changes=changes,
                run=run_summary(settings, run),
            )
        )
    return sorted(targets, key=lambda t: (WORST_FIRST.index(t.health), -t.changes["new"], t.target, t.mode, t.suite))


def _statuses(session: Session, scope: Scope) -> dict[tuple[int, int], Counter[Mark]]:
    keys = (StandingRow.series_id, SuiteCaseRow.suite_id, StandingRow.status)
    query = select(*keys, func.count()).join_from(
        SuiteCaseRow, StandingRow, StandingRow.case_id == SuiteCaseRow.case_id
    )
    statuses: dict[tuple[int, int], Counter[Mark]] = defaultdict(Counter)
    for series_id, suite_id, status, count in session.execute(query.where(scope.own(session)).group_by(*keys)):
        statuses[series_id, suite_id][status] = count
    return statuses


def marks_of(statuses: Counter[Mark], waived: Collection[Mark], cases: int) -> dict[Mark, int]:
    """Counts by status, with the waived set apart, and the cases that have no result."""
    rest: Counter[Mark] = Counter({"waived": len(waived), "not_run": cases - statuses.total()})
    return dict(statuses - Counter(waived) + rest)


def _health(marks: dict[Mark, int], changes: dict[Change, int], ended: RunRow | None) -> Health:
    """Only a whole run makes a target green: partial ones that add up to the suite do not."""
    if changes["new"] or changes["still"] or changes["missing"]:
        return "failing"
    if ended is None:
        return "running"
    whole = ended.finished_at and ended.judged == ended.suite_cases and not ended.shards_left
    clean = ended.passed or ended.judged - ended.counts["pass"] <= marks.get("waived", 0)
    return "passing" if whole and clean and "pass" in marks and marks.keys() <= {"pass", "waived"} else "partial"
