"""Since when: a case's latest results on each target, and where its failure began."""

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from kernelgold_goldens.wire.history import CaseState, Difference, Point, Timeline
from kernelgold_service.history.comparing import run_differences
from kernelgold_service.history.filters import Scope
from kernelgold_service.history.states import shown, standing_states, urgency
from kernelgold_service.results.reading import HISTORY, past_result
from kernelgold_service.storage.tables import CaseRow, GoldenRow, ResultRow, RunRow, StandingRow

POINTS = 60
_POINTS = (
    select(
        ResultRow.id.label("result"),
        ResultRow.run_id.label("run"),
        ResultRow.created_at,
        ResultRow.status,
        ResultRow.margin,
        ResultRow.kernel_time,
        GoldenRow.version.label("golden_version"),
        RunRow.environment_digest,
        RunRow.commit,
    )
    .join_from(ResultRow, RunRow)
    .join(GoldenRow, GoldenRow.id == ResultRow.golden_id)
    .where(ResultRow.on_main, ResultRow.case_id == bindparam("case"), ResultRow.series_id == bindparam("series"))
    .order_by(ResultRow.id.desc())
    .limit(POINTS)
)
_ENDS = HISTORY.where(ResultRow.id.in_(bindparam("ids")))


def timelines(session: Session, case: CaseRow, scope: Scope) -> list[Timeline]:
    """Failing targets first, then those that have stepped up."""
    standing = {row.result_id: row for row in session.scalars(select(StandingRow).filter_by(case_id=case.id))}
    states = shown(session, standing_states(session, scope, StandingRow.case_id == case.id))
    lines = [_timeline(session, state, standing[state.result]) for state in states if state.result in standing]
    return sorted(lines, key=lambda line: (urgency(line.state)[0], not line.steps, line.target, line.mode))


def _timeline(session: Session, state: CaseState, standing: StandingRow) -> Timeline:
    rows = session.connection().execute(_POINTS, {"case": standing.case_id, "series": standing.series_id})
    names = tuple(rows.keys())
    points = [Point(**dict(zip(names, row, strict=True))) for row in rows.all()]
    # A case that became unsupported has no first failure, but its loss has a beginning all the same.
    lost = [point.result for point in points if point.result > (standing.last_good_id or point.result)]
    ends = standing.last_good_id, standing.first_bad_id or min(lost, default=None)
    found = {row.ResultRow.id: row for row in session.execute(_ENDS, {"ids": ends})} if ends[1] else {}
    good, bad = map(found.get, ends)

    differences = []
    if good and bad:
        differences = run_differences(good.RunRow, bad.RunRow)
        if good.version != bad.version:
            differences.insert(0, Difference(name="golden", before=f"v{good.version}", after=f"v{bad.version}"))
    return Timeline(
        target=state.target,
        mode=state.mode,
        state=state,
        points=sorted(points, key=lambda point: point.run),
        steps=(standing.steps or ()) if state.status == "pass" else (),
        last_good=past_result(*good) if good else None,
        first_bad=past_result(*bad) if bad else None,
        differences=differences,
    )
