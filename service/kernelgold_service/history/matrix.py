"""Where things stand: ops by targets, opening to dtypes and then to cases."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import partial

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from kernelgold_goldens.wire.history import Cell, Mark, Matrix, MatrixRow, Series
from kernelgold_service.history.filters import MatrixFilter, Scope, Window
from kernelgold_service.history.overview import latest_runs, marks_of
from kernelgold_service.history.states import standing_states
from kernelgold_service.results.standing import BAD
from kernelgold_service.storage.tables import CaseRow, SeriesRow, StandingRow
from kernelgold_service.waivers.effects import standing_matches
from kernelgold_service.waivers.matching import Failure, live_waivers

Columns = dict[int, Series]


def matrix(session: Session, scope: Scope, wanted: MatrixFilter, window: Window) -> Matrix:
    """A filter by status or target asks for particular cases, so it opens the matrix all the way."""
    used = {series_id for series_id, _ in latest_runs(session, scope)}
    columns = {
        key: Series(target=row.target, mode=row.mode) for key, row in scope.series(session).items() if key in used
    }

    if wanted.status or wanted.only or (wanted.op and wanted.dtype):
        cases = set(session.scalars(select(CaseRow.name).where(_chosen(session, scope, wanted))))
        if wanted.status:
            cases &= _marked(session, columns, wanted.status)
        if wanted.only:
            cases &= _failing_only_on(session, wanted.only)
        rows = window.of(sorted(cases), partial(_case_rows, session, scope, columns))
        return Matrix(level="case", columns=list(columns.values()), rows=rows)
    summed = _summed_rows(session, scope, columns, wanted)
    return Matrix(level="dtype" if wanted.op else "op", columns=list(columns.values()), rows=window.of(summed, list))


def _chosen(session: Session, scope: Scope, wanted: MatrixFilter) -> ColumnElement[bool]:
    return wanted.cases & scope.lists(session, CaseRow.id)


def _summed_rows(session: Session, scope: Scope, columns: Columns, wanted: MatrixFilter) -> list[MatrixRow]:
    chosen, by = _chosen(session, scope, wanted), CaseRow.dtype if wanted.op else CaseRow.op
    keys = (by, StandingRow.series_id, StandingRow.status)
    counted = select(*keys, func.count()).join_from(CaseRow, StandingRow).where(chosen).group_by(*keys)
    statuses: dict[tuple[str, int], Counter[Mark]] = defaultdict(Counter)
    for name, series_id, status, count in session.execute(counted):
        statuses[name, series_id][status] = count
    waived = defaultdict(list)
    for failure in _waived(session, chosen):
        waived[failure.case.split("/")[by is CaseRow.dtype], failure.series.id].append(failure.status)
    return [
        MatrixRow(
            name=name,
            cases=cases,
            cells=[
                Cell(marks=marks_of(statuses[name, series_id], waived[name, series_id], cases)) for series_id in columns
            ],
        )
        for name, cases in sorted(session.execute(select(by, func.count()).where(chosen).group_by(by)))
    ]


def _case_rows(session: Session, scope: Scope, columns: Columns, cases: Sequence[str]) -> list[MatrixRow]:
    cells = {
        (state.case, state.target, state.mode): Cell(marks={state.mark: 1}, state=state.record())
        for state in standing_states(session, scope, CaseRow.name.in_(cases))
    }
    absent = Cell(marks={"not_run": 1})
    return [
        MatrixRow(name=case, cases=1, cells=[cells.get((case, s.target, s.mode), absent) for s in columns.values()])
        for case in cases
    ]


def _marked(session: Session, columns: Columns, mark: Mark) -> set[str]:
    """The cases that have this mark in any column."""
    shown = StandingRow.series_id.in_(columns)
    counted = select(CaseRow.name, func.count()).join(StandingRow).where(shown).group_by(CaseRow.name)
    if mark == "not_run":
        whole = session.scalars(counted.having(func.count() == len(columns)))
        return set(session.scalars(select(CaseRow.name))).difference(whole)
    waived = Counter(failure.case for failure in _waived(session, shown) if mark in ("waived", failure.status))
    if mark == "waived":
        return set(waived)
    return {case for case, count in session.execute(counted.where(StandingRow.status == mark)) if count > waived[case]}


def _waived(session: Session, condition: ColumnElement[bool]) -> Iterable[Failure]:
    matches = standing_matches(session, live_waivers(session), condition)
    return {match.result: match.failure for match in matches if match.effect == "covered"}.values()


def _failing_only_on(session: Session, target: str) -> set[str]:
    failing = select(CaseRow.name).join(StandingRow).join(SeriesRow).where(StandingRow.status.in_(BAD))
    here, elsewhere = failing.where(SeriesRow.target == target), failing.where(SeriesRow.target != target)
    return set(session.scalars(here.except_(elsewhere)))
