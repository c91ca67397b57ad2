"""Bodies by their SHA-256: small ones in the database, the rest in a store of files."""

import hashlib
import uuid
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

from sqlalchemy import case, select
from sqlalchemy.orm import Session

from kernelgold_service.errors import BlobError, CollectedError
from kernelgold_service.settings import MOST_DAYS
from kernelgold_service.storage.columns import now
from kernelgold_service.storage.database import insert_into
from kernelgold_service.storage.store import BlobStore, check, file_chunks
from kernelgold_service.storage.tables import BlobRow

# A body in the database shares its result's commit, where a file costs two more flushes.
INLINE_BYTES = 256 << 10
_BRIEF_AGE = timedelta(days=MOST_DAYS, hours=-1)
"""A brief body is recorded as this old, so that after an hour no setting keeps it."""
_STAGERS = ThreadPoolExecutor(16)


@dataclass(frozen=True)
class Body:
    digest: str
    size: int
    source: bytes | Path
    stored: bool = False

    @classmethod
    def of(cls, content: bytes) -> "Body":
        return cls(hashlib.sha256(content).hexdigest(), len(content), content)

    def head(self) -> bytes:
        """Enough to tell its format."""
        if isinstance(self.source, bytes):
            return self.source[:4096]
        with self.source.open("rb") as file:
            return file.read(4096)

    def is_intact(self) -> bool:
        try:
            check(self.digest, [self.source] if isinstance(self.source, bytes) else file_chunks(self.source))
        except (BlobError, FileNotFoundError):
            return False
        return True


class Blobs:
    """Call `stage` before the transaction and `record` inside it.

    A blob's row is its lock. `record` places a file, and gc removes one, only while holding it. So no row ever names a
    file that is not there, however a submission and gc interleave.
    """

    def __init__(self, store: BlobStore, scratch: Path) -> None:
        self.store = store
        self.scratch = scratch
        scratch.mkdir(exist_ok=True)

    @contextmanager
    def scratch_file(self) -> Iterator[Path]:
        """An unused path, removed afterwards. Open files and memory maps of it stay valid."""
        path = self.scratch / uuid.uuid4().hex
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)

    @contextmanager
    def spilled(self, body: Body) -> Iterator[Body]:
        """The same body, in a scratch file."""
        assert isinstance(body.source, bytes)
        with self.scratch_file() as file:
            file.write_bytes(body.source)
            yield replace(body, source=file)

    def stage(self, body: Body) -> None:
        if isinstance(body.source, Path) and not body.stored:
            self.store.stage(body.digest, body.source)

    @contextmanager
    def staging(self, body: Body) -> Iterator[None]:
        """Stage a body in another thread, for the length of the block."""
        staged = _STAGERS.submit(self.stage, body)
        try:
            yield
        finally:
            staged.result()

    def after_record(self, body: Body) -> Body:
        """The same body, at the place to which `record` may have moved its file."""
        moved = isinstance(body.source, Path) and not body.source.exists()
        return replace(body, source=self.store.path(body.digest), stored=True) if moved else body

    def record(self, session: Session, bodies: Iterable[Body], brief: Collection[str] = ()) -> None:
        """Store the bodies, or renew those that are stored. Scratch files may be gone afterwards.

        `brief` are the digests of bodies that nobody will want for long, unless they come again.
        """
        # In one order, so that two transactions never wait for each other.
        ordered = [body for _, body in sorted({body.digest: body for body in bodies}.items())]
        if not ordered:
            return
        used_at = now()
        rows = [
            {
                "digest": body.digest,
                "size": body.size,
                "content": _inline(body),
                "used_at": used_at - _BRIEF_AGE if body.digest in brief else used_at,
            }
            for body in ordered
        ]
        insert = insert_into(session, BlobRow)
        # What is a file stays one, since a golden may be it. Equal content is not written again; damaged content is.
        old, new = BlobRow.content, insert.excluded.content
        changes = {"used_at": used_at, "content": case((old.is_(None) | (old == new), old), else_=new)}
        session.connection().execute(insert.on_conflict_do_update(index_elements=["digest"], set_=changes), rows)
        for body in ordered:
            if isinstance(body.source, Path):
                if not body.stored:
                    self.store.place(body.digest, body.source)
                elif not self.store.exists(body.digest):
                    raise CollectedError

    def get(self, session: Session, digest: str | None) -> Body | None:
        return self.held(session, [digest]).get(digest) if digest else None

    def held(self, session: Session, digests: Collection[str]) -> dict[str, Body]:
        """Those of these bodies that are still kept."""
        bodies: dict[str, Body] = {}
        if digests:
            query = select(BlobRow.digest, BlobRow.size, BlobRow.content).where(BlobRow.digest.in_(digests))
            for digest, size, content in session.connection().execute(query).all():
                with suppress(BlobError):
                    bodies[digest] = Body(digest, size, content or self.store.path(digest), stored=True)
        return bodies


def _inline(body: Body) -> bytes | None:
    return body.source if isinstance(body.source, bytes) else None
