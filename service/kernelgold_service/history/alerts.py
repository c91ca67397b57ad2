"""What is about to break, as `watching` left it in the standing."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from kernelgold_goldens.wire.history import Alerts, DisputedGolden, Step, StepAlert
from kernelgold_service.history.agreement import QUORUM
from kernelgold_service.history.filters import Scope, Window
from kernelgold_service.history.states import shown, standing_states
from kernelgold_service.storage.tables import IS_CURRENT, CaseRow, GoldenRow, ResultRow, StandingRow

_ON_CURRENT_GOLDEN = select(GoldenRow.id).where(IS_CURRENT, GoldenRow.id == ResultRow.golden_id).exists()
_DISPUTING = StandingRow.disputes & (StandingRow.status == "fail") & _ON_CURRENT_GOLDEN


def alerts(session: Session, scope: Scope, window: Window) -> Alerts:
    steps, disputed = _steps(session, scope), _disputed(session, scope)
    return Alerts(
        steps=window.of(steps, lambda page: [StepAlert(**names, **dict(step)) for names, step in page]),
        step_count=len(steps),
        goldens=window.of(sorted(disputed), partial(_goldens, session, scope)),
        golden_count=len(disputed),
    )


def _steps(session: Session, scope: Scope) -> list[tuple[dict[str, str], Step]]:
    """Errors nearest their limit first, then the largest slowdowns."""
    series = {key: {"target": row.target, "mode": row.mode} for key, row in scope.series(session).items()}
    query = select(CaseRow.name, StandingRow.series_id, StandingRow.steps).join_from(StandingRow, CaseRow)
    query = query.where(StandingRow.steps.is_not(None), StandingRow.status == "pass", StandingRow.series_id.in_(series))
    rows = session.connection().execute(query.where(CaseRow.id.in_(scope.case_ids(session))).order_by(CaseRow.name))
    found = [({"case": case, **series[series_id]}, step) for case, series_id, steps in rows for step in steps or ()]
    return sorted(found, key=lambda each: _gravity(each[1]))


def _gravity(step: Step) -> tuple[str, float]:
    return step.measure, -step.after / (step.before if step.measure == "time" else 1)


def _disputed(session: Session, scope: Scope) -> Sequence[tuple[str, int]]:
    """Cases and their goldens' versions. Every target counts towards the quorum, and the scope's must be among them."""
    cases = (
        select(CaseRow.name, CaseRow.version)
        .join_from(StandingRow, CaseRow)
        .join(ResultRow, ResultRow.id == StandingRow.result_id)
        .where(_DISPUTING, CaseRow.id.in_(scope.case_ids(session)))
        .group_by(CaseRow.id)
        .having(func.count() >= QUORUM, func.count().filter(StandingRow.series_id.in_(scope.series(session))) > 0)
    )
    return [(case, version or 0) for case, version in session.execute(cases)]


def _goldens(session: Session, scope: Scope, cases: Sequence[tuple[str, int]]) -> list[DisputedGolden]:
    agreeing = defaultdict(list)
    states = standing_states(session, Scope(scope.suite), _DISPUTING, CaseRow.name.in_([case for case, _ in cases]))
    for state in shown(session, sorted(states)):
        agreeing[state.case].append(state)
    return [DisputedGolden(case=case, version=version, results=agreeing[case]) for case, version in cases]
