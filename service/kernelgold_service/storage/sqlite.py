"""Opening and copying an SQLite file."""

import sqlite3
from contextlib import closing
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, create_engine, event

from kernelgold_service.errors import StorageError
from kernelgold_service.storage.database import Database, refuse_newer

_PRAGMAS = ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON")
# A batch dirties hundreds of pages, mostly the same ones as the last. 32 MiB of log lets a checkpoint copy each once.
_WRITER_PRAGMAS = ("cache_size=-32768", "wal_autocheckpoint=8192")


def open_sqlite(path: Path) -> Database:
    # Without RETURNING, the server would start and then fail every submission.
    if sqlite3.sqlite_version_info < (3, 35):
        raise StorageError("this Python's SQLite is older than 3.35; use a newer build, such as conda-forge's")
    if path.exists():
        refuse_newer_file(path)
    # Private, because it holds the webhooks' secrets.
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Writers have a pool of their own, since a connection drops its cached pages whenever another one writes.
    # They lock before they read, or what they read could be stale by the time they write.
    database = Database(_engine(path, "BEGIN"), _engine(path, "BEGIN IMMEDIATE", *_WRITER_PRAGMAS))
    database.migrate()
    return database


def _engine(path: Path, begin: str, *pragmas: str) -> Engine:
    engine = create_engine(
        URL.create("sqlite", database=str(path)),
        connect_args={"timeout": 60, "isolation_level": None},
        pool_size=16,
        max_overflow=-1,
        pool_use_lifo=True,
        hide_parameters=True,
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.executescript("".join(f"PRAGMA {pragma};" for pragma in (*_PRAGMAS, *pragmas)))

    @event.listens_for(engine, "begin")
    def start(connection: Connection) -> None:
        connection.exec_driver_sql(begin)

    return engine


def refuse_newer_file(path: Path) -> None:
    try:
        with closing(_read_only(path, idle=True)) as connection:
            if connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'").fetchone():
                revisions = connection.execute("SELECT version_num FROM alembic_version")
                refuse_newer((revision for (revision,) in revisions), path.parent)
    except sqlite3.DatabaseError as error:
        raise StorageError(f"cannot open {path}: {error}") from error


def copy_sqlite(source: Path, destination: Path, *, idle: bool = False) -> None:
    """One moment of a database, without holding up its writers. `idle` promises that it has none."""
    with closing(_read_only(source, idle)) as old, closing(sqlite3.connect(destination)) as new:
        old.backup(new)


def _read_only(path: Path, idle: bool) -> sqlite3.Connection:
    # Even a read-only connection leaves -wal and -shm files behind, unless told that there is no log to read.
    mode = "immutable=1" if idle and not Path(f"{path}-wal").exists() else "mode=ro"
    return sqlite3.connect(f"{path.absolute().as_uri()}?{mode}", uri=True)
