"""What waivers do to the failures that stand on the main branch."""

from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import ColumnElement, bindparam, select, tuple_
from sqlalchemy.orm import Session

from kernelgold_service.storage.tables import CaseRow, ResultRow, SeriesRow, StandingRow, WaiverRow
from kernelgold_service.waivers.matching import WAIVABLE, Effect, Failure, Waivers

# Written into the statement, since there can be more of them than it may have parameters.
_NEAR = tuple_(StandingRow.series_id, CaseRow.op).in_(bindparam("near", expanding=True, literal_execute=True))
_FAILURES = (
    select(StandingRow.result_id, CaseRow.name, StandingRow.series_id, StandingRow.status)
    .add_columns(ResultRow.finding, ResultRow.margin, StandingRow.last_good_at)
    .join_from(StandingRow, CaseRow)
    .join(ResultRow, ResultRow.id == StandingRow.result_id)
    .where(StandingRow.status.in_(WAIVABLE), _NEAR)
)


class Match(NamedTuple):
    result: int
    failure: Failure
    waiver: WaiverRow
    effect: Effect


def standing_matches(session: Session, waivers: Waivers, *conditions: ColumnElement[bool]) -> Iterator[Match]:
    """Each failure with each waiver whose group it is in."""
    if not waivers:
        return
    series = {row.id: row for row in session.scalars(select(SeriesRow))}
    ops = session.scalars(select(CaseRow.op).distinct()).all()
    near = [(series_id, op) for series_id, row in series.items() for op in ops if waivers.near(row, op)]
    rows = session.connection().execute(_FAILURES.where(*conditions), {"near": near}).all() if near else ()
    for result, case, series_id, *rest in rows:
        failure = Failure(case, series[series_id], *rest)
        for waiver, effect in waivers.effects(failure):
            yield Match(result, failure, waiver, effect)
