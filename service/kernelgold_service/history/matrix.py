"""Where things stand: ops by targets, opening to dtypes and then to cases."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import InstrumentedAttribute, Session

from kernelgold_goldens.wire.history import Cell, Mark, Matrix, MatrixRow, Series
from kernelgold_service.history.filters import MatrixFilter, Scope, Window
from kernelgold_service.history.overview import latest_runs, marks_of
from kernelgold_service.history.states import FAILING, shown, standing_states
from kernelgold_service.results.standing import BAD
from kernelgold_service.storage.tables import CaseRow, SeriesRow, StandingRow

Columns = dict[int, Series]


def matrix(session: Session, scope: Scope, wanted: MatrixFilter, window: Window) -> Matrix:
    """A filter by status or target asks for particular cases, so it opens the matrix all the way."""
    used = {series_id for series_id, _ in latest_runs(session, scope)}
    columns = {
        key: Series(target=row.target, mode=row.mode) for key, row in scope.series(session).items() if key in used
    }
    chosen = CaseRow.id.in_(scope.case_ids(session)) & wanted.cases

    if wanted.status or wanted.only or (wanted.op and wanted.dtype):
        cases = set(session.scalars(select(CaseRow.name).where(chosen)))
        if wanted.status:
            cases &= _marked(session, scope, columns, wanted.status)
        if wanted.only:
            cases &= _failing_only_on(session, wanted.only)
        rows = window.of(sorted(cases), partial(_case_rows, session, scope, columns))
        return Matrix(level="case", columns=list(columns.values()), rows=rows)
    summed = _summed_rows(session, scope, columns, chosen, CaseRow.dtype if wanted.op else CaseRow.op)
    return Matrix(level="dtype" if wanted.op else "op", columns=list(columns.values()), rows=window.of(summed, list))


def _summed_rows(
    session: Session, scope: Scope, columns: Columns, chosen: ColumnElement[bool], by: InstrumentedAttribute[str]
) -> list[MatrixRow]:
    keys = (by, StandingRow.series_id, StandingRow.status)
    counted = select(*keys, func.count()).join_from(CaseRow, StandingRow).where(chosen).group_by(*keys)
    statuses: dict[tuple[str, int], Counter[Mark]] = defaultdict(Counter)
    for name, series_id, status, count in session.execute(counted):
        statuses[name, series_id][status] = count
    failing = defaultdict(list)
    for state in standing_states(session, scope, FAILING, chosen):
        failing[getattr(state, by.key), state.target, state.mode].append(state)
    return [
        MatrixRow(
            name=name,
            cases=cases,
            cells=[
                Cell(marks=marks_of(statuses[name, series_id], failing[name, series.target, series.mode], cases))
                for series_id, series in columns.items()
            ],
        )
        for name, cases in sorted(session.execute(select(by, func.count()).where(chosen).group_by(by)))
    ]


def _case_rows(session: Session, scope: Scope, columns: Columns, cases: Sequence[str]) -> list[MatrixRow]:
    states = standing_states(session, scope, CaseRow.name.in_(cases))
    cells = {
        (state.case, state.target, state.mode): Cell(marks={state.mark: 1}, state=record)
        for state, record in zip(states, shown(session, states), strict=True)
    }
    absent = Cell(marks={"not_run": 1})
    return [
        MatrixRow(name=case, cases=1, cells=[cells.get((case, s.target, s.mode), absent) for s in columns.values()])
        for case in cases
    ]


def _marked(session: Session, scope: Scope, columns: Columns, mark: Mark) -> set[str]:
    """The cases that have this mark in any column."""
    theirs = (StandingRow.case_id == CaseRow.id) & StandingRow.series_id.in_(columns)
    if mark == "not_run":
        condition = select(func.count()).where(theirs).scalar_subquery() < len(columns)
    elif mark in ("pass", "unsupported"):
        condition = select(StandingRow.case_id).where(theirs, StandingRow.status == mark).exists()
    else:
        return {state.case for state in standing_states(session, scope, FAILING) if state.mark == mark}
    return set(session.scalars(select(CaseRow.name).where(condition)))


def _failing_only_on(session: Session, target: str) -> set[str]:
    failing = select(CaseRow.name).join(StandingRow).join(SeriesRow).where(StandingRow.status.in_(BAD))
    here, elsewhere = failing.where(SeriesRow.target == target), failing.where(SeriesRow.target != target)
    return set(session.scalars(here.except_(elsewhere)))
