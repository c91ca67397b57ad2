"""Transactions, migrations, and the few statements that differ by dialect."""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Engine, Select, func, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.orm import Session
from typing_extensions import Unpack

from kernelgold_service.errors import NotFoundError, StorageError
from kernelgold_service.storage.tables import Row

Query: TypeAlias = "Select[Unpack[tuple[Any, ...]]]"
"""With any columns."""
AnyRow = TypeVar("AnyRow", bound=Row)
MIGRATIONS = Path(__file__).with_name("migrations")
_MIGRATION_LOCK = int.from_bytes(b"kernelgo", "big")


class Database:
    def __init__(self, engine: Engine, writer: Engine) -> None:
        self.engine = engine
        self._writer = writer
        # SQLite has one writer and makes the others poll. Queueing on a lock only spares them that delay.
        self._turn: AbstractContextManager[object] = threading.Lock() if engine.name == "sqlite" else nullcontext()

    def read(self) -> Session:
        """Use it in a `with` block. Rows stay readable afterwards."""
        return Session(self.engine)

    @contextmanager
    def write(self) -> Iterator[Session]:
        """One transaction, on disk when the block ends. Lock what must not change under it, for PostgreSQL's sake."""
        with self._turn, Session(self._writer, expire_on_commit=False) as session, session.begin():
            yield session

    def migrate(self) -> None:
        with self.write() as session:
            connection = session.connection()
            if self.engine.name == "postgresql":  # Replicas start together.
                connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            refuse_newer(MigrationContext.configure(connection).get_current_heads(), "the database")
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            command.upgrade(config, "head")

    def close(self) -> None:
        self.engine.dispose()
        self._writer.dispose()


def find(session: Session, table: type[AnyRow], key: int, *, lock: bool = False) -> AnyRow:
    row = session.get(table, key, with_for_update={"of": table, "key_share": True} if lock else None)
    if row is None:
        raise NotFoundError(f"there is no {table.__name__.removesuffix('Row').lower()} {key}")
    return row


def insert_into(session: Session, table: type[Row]) -> sqlite.Insert | postgresql.Insert:
    return _insert(session.get_bind().dialect.name, table)


@cache  # A statement's `excluded` takes longer to build than a batch's rows take to insert.
def _insert(dialect: str, table: type[Row]) -> sqlite.Insert | postgresql.Insert:
    return sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)


def insert_new(session: Session, table: type[Row], rows: Sequence[Mapping[str, Any]]) -> None:
    """Insert the rows whose keys are not there yet."""
    if rows:
        session.connection().execute(insert_into(session, table).on_conflict_do_nothing(), rows)


def upsert(session: Session, table: type[Row], rows: Sequence[Mapping[str, Any]]) -> None:
    """Insert rows, replacing those with the same primary key."""
    if rows:
        insert = insert_into(session, table)
        key = [column.name for column in table.__table__.primary_key]
        changes = {name: insert.excluded[name] for name in rows[0] if name not in key}
        session.connection().execute(insert.on_conflict_do_update(index_elements=key, set_=changes), rows)


def lock_or_create(session: Session, table: type[AnyRow], key: Mapping[str, str], **defaults: Any) -> AnyRow:
    """The row with this unique key, locked until the transaction ends."""
    query = select(table).filter_by(**key).with_for_update(key_share=True)
    if row := session.scalar(query):
        return row
    insert_new(session, table, [{**key, **defaults}])
    return session.scalars(query).one()


def refuse_newer(revisions: Iterable[str], what: object) -> None:
    if unknown := set(revisions) - {script.revision for script in ScriptDirectory(MIGRATIONS).walk_revisions()}:
        raise StorageError(
            f"{what} was written by a newer release (schema {min(unknown)}); upgrade kernelgold to open it"
        )
