"""The waivers, and making and revoking one."""

from datetime import timedelta

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError

from kernelgold_goldens.wire.triage import WaiverRequest
from kernelgold_service.dashboard.forms import Fields, go_to, parsed
from kernelgold_service.dashboard.rendering import page
from kernelgold_service.errors import InvalidError
from kernelgold_service.storage.columns import now
from kernelgold_service.tokens.auth import READ, Admin
from kernelgold_service.waivers import store
from kernelgold_service.waivers.routes import list_waivers
from kernelgold_service.web.dependencies import Id, Reading, TheService
from kernelgold_service.web.paging import Paging
from kernelgold_service.web.problems import describe

router = APIRouter(prefix="/waivers")


@router.get("", dependencies=[READ])
def waivers_page(request: Request, session: Reading, paging: Paging) -> Response:
    return page(request, "waivers.html", waivers=list_waivers(session, paging))


@router.get("/new", dependencies=[READ])
def waiver_form(request: Request) -> Response:
    """The query fills the form in."""
    form = {"expires_at": (now() + timedelta(days=30)).date().isoformat(), **request.query_params}
    return page(request, "waive.html", form=form, problem=None)


@router.post("/new")
def waive(admin: Admin, request: Request, service: TheService, fields: Fields) -> Response:
    lists: dict[str, object] = {name: _lines(fields[name]) for name in ("select", "target") if name in fields}
    try:
        waiver = store.create_waiver(service, admin, parsed(WaiverRequest, {**fields, **lists}))
    except (InvalidError, RequestValidationError) as error:
        status, _, problem = describe(request, error)
        return page(request, "waive.html", status, form=fields, problem=problem)
    return go_to(f"/waivers#waiver-{waiver.id}")


@router.post("/{waiver_id}/revoke")
def revoke(admin: Admin, service: TheService, waiver_id: Id) -> Response:
    store.revoke_waiver(service, admin, waiver_id)
    return go_to("/waivers")


def _lines(text: str) -> str | list[str]:
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    return lines if len(lines) > 1 else text
