"""Weights files, which the goldens of a captured model share. The judge never opens one; agents download them."""

from collections.abc import Collection
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from kernelgold_goldens.formats import read_body, sniff
from kernelgold_goldens.golden.case import Case
from kernelgold_service.errors import InvalidError, NotFoundError
from kernelgold_service.service import Service
from kernelgold_service.storage.blobs import Body
from kernelgold_service.storage.database import insert_new
from kernelgold_service.storage.tables import BlobRow, GoldenWeightsRow


def add_weights(service: Service, digest: str, body: Body) -> None:
    """Until a golden names it, gc treats it as it does old outputs."""
    if body.digest != digest:
        raise InvalidError(f"the body has the SHA-256 {body.digest}, not {digest}")
    if sniff(memoryview(body.head())) != "safetensors":
        raise InvalidError("a weights file must be safetensors")
    read_body(body.source, service.settings.limits)
    service.blobs.stage(body)
    with service.database.write() as session:
        service.blobs.record(session, [body])


def stored_weights(session: Session, digests: Collection[str]) -> list[str]:
    return sorted(session.scalars(select(BlobRow.digest).where(BlobRow.digest.in_(digests))))


def keep_weights(session: Session, golden_id: int, case: Case) -> None:
    """For as long as the golden. Their rows are locked, so that gc cannot take one meanwhile."""
    files = case.module.files if case.module else set()
    if files:
        rows = select(BlobRow.digest).where(BlobRow.digest.in_(files)).order_by(BlobRow.digest)
        if absent := files.difference(session.scalars(rows.with_for_update(read=True))):
            raise InvalidError(f"{case.id} needs the weights file {min(absent)}; upload that first")
        insert_new(session, GoldenWeightsRow, [{"golden_id": golden_id, "blob": each} for each in sorted(files)])


def weights_source(service: Service, session: Session, digest: str) -> bytes | Path:
    if not session.scalar(select(GoldenWeightsRow.blob).filter_by(blob=digest).limit(1)):
        raise NotFoundError(f"no golden has the weights file {digest}")
    return session.scalar(select(BlobRow.content).filter_by(digest=digest)) or service.blobs.store.path(digest)
