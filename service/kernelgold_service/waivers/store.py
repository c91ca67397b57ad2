"""Making, revoking and reviewing waivers. None of this changes a recorded result or run."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import timedelta, timezone

from sqlalchemy import select
from sqlalchemy.orm import Session

from kernelgold_goldens.wire.triage import Group, Waiver, WaiverRequest, WaiverState
from kernelgold_service.audit.log import note
from kernelgold_service.errors import InvalidError
from kernelgold_service.service import Service
from kernelgold_service.storage.columns import now
from kernelgold_service.storage.database import find
from kernelgold_service.storage.tables import SeriesRow, TokenRow, WaiverRow
from kernelgold_service.waivers.effects import standing_matches
from kernelgold_service.waivers.matching import Effect, Waivers, only_target

_HEADROOM = 1.25
_LONGEST = timedelta(days=366)


def review(session: Session, waivers: Sequence[WaiverRow]) -> list[Waiver]:
    """Each with what it does on the main branch at present."""
    effects: dict[WaiverRow, Counter[Effect]] = defaultdict(Counter)
    for match in standing_matches(session, Waivers(waivers)):
        effects[match.waiver][match.effect] += 1
    return [_waiver_info(waiver, effects[waiver]) for waiver in waivers]


def create_waiver(service: Service, actor: TokenRow, request: WaiverRequest) -> Waiver:
    expires_at = request.expires_at if request.expires_at.tzinfo else request.expires_at.replace(tzinfo=timezone.utc)
    if not now() < expires_at <= now() + _LONGEST:
        raise InvalidError("expires_at must lie in the future, and within a year")
    with service.database.write() as session:
        waiver = WaiverRow(
            group=_group(session, request),
            reason=request.reason,
            link=request.link,
            owner=request.owner or actor.name,
            created_at=now(),
            expires_at=expires_at.astimezone(timezone.utc),
        )
        waiver.ceiling = request.ceiling or _default_ceiling(session, waiver)
        session.add(waiver)
        session.flush()
        (info,) = review(session, [waiver])
        terms = info.model_dump(mode="json", include=set(WaiverRequest.model_fields), exclude_none=True)
        note(session, actor, "waiver.create", f"waiver {waiver.id}", **terms)
    return info


def revoke_waiver(service: Service, actor: TokenRow, waiver_id: int) -> Waiver:
    with service.database.write() as session:
        waiver = find(session, WaiverRow, waiver_id, lock=True)
        if not waiver.revoked_at:
            waiver.revoked_at = now()
            note(session, actor, "waiver.revoke", f"waiver {waiver.id}", reason=waiver.reason)
        return review(session, [waiver])[0]


def _group(session: Session, request: WaiverRequest) -> Group:
    """A target's own name means that target alone, even with a star in it."""
    group = Group.model_validate(request.model_dump())
    if "target" not in request.model_fields_set:
        return group
    exact = {name: only_target(name) for name in session.scalars(select(SeriesRow.target))}
    given = group.target
    target = exact.get(given, given) if isinstance(given, str) else [exact.get(each, each) for each in given]
    return group.model_copy(update={"target": target})


def _default_ceiling(session: Session, waiver: WaiverRow) -> float | None:
    if waiver.group.status != "fail":  # Only a `fail` has a margin.
        return None
    worst = max((match.failure.margin or 0 for match in standing_matches(session, Waivers([waiver]))), default=0)
    if not worst:
        raise InvalidError("no failure on the main branch is in this group; check it, or give a ceiling")
    if (ceiling := _HEADROOM * worst) < math.inf:
        return ceiling
    if not waiver.group.finding:  # With neither, it would cover whatever goes wrong next.
        raise InvalidError("a failure in this group has an infinite margin; name its finding, or give a ceiling")
    return None


def _waiver_info(waiver: WaiverRow, effects: Counter[Effect]) -> Waiver:
    return Waiver(
        **dict(waiver.group),
        id=waiver.id,
        reason=waiver.reason,
        link=waiver.link,
        owner=waiver.owner,
        ceiling=waiver.ceiling,
        created_at=waiver.created_at,
        expires_at=waiver.expires_at,
        state=_state(waiver, effects["covered"]),
        covered=effects["covered"],
        worsened=effects["worsened"],
        returned=effects["returned"],
    )


def _state(waiver: WaiverRow, covered: int) -> WaiverState:
    if waiver.revoked_at:
        return "revoked"
    if waiver.expires_at <= now():
        return "expired"
    return "active" if covered else "unused"
