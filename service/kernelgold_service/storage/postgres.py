"""Opening a PostgreSQL database."""

from functools import partial
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import create_engine

from kernelgold_service.errors import StorageError
from kernelgold_service.storage.database import Database

# By default either end takes two hours to notice that the other's machine is gone. All that time a lost replica
# would keep its locks on a run and a target, and a request would wait for a lost database.
_KEEPALIVES = {"keepalives_idle": 20, "keepalives_interval": 5, "keepalives_count": 4}
_OPTIONS = {"connect_timeout": 10, "fallback_application_name": "kernelgold", **_KEEPALIVES}
_SESSION = "; ".join(f"SET tcp_{name} = {value}" for name, value in _KEEPALIVES.items())


def open_postgres(url: str) -> Database:
    """The URL is libpq's, with all its options."""
    try:
        options = _OPTIONS | conninfo_to_dict(url) | {"client_encoding": "UTF8"}
    except psycopg.ProgrammingError:  # Its message quotes the URL, which may hold a password.
        raise StorageError("KERNELGOLD_DATABASE_URL is not a libpq URL; percent-encode any password in it") from None
    engine = create_engine(
        "postgresql+psycopg://",
        creator=partial(_connect, options),
        isolation_level="REPEATABLE READ",  # A reader sees one moment, as on SQLite.
        pool_size=16,
        max_overflow=-1,
        hide_parameters=True,
    )
    # A writer that has waited for a row's lock must then see what its holder wrote.
    database = Database(engine, engine.execution_options(isolation_level="READ COMMITTED"))
    database.migrate()
    return database


def _connect(options: dict[str, Any]) -> psycopg.Connection:
    connection = psycopg.connect(**options)
    if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
        connection.close()
        raise StorageError(f"the database's encoding is {encoding}; make one with: createdb -E UTF8 -T template0 NAME")
    connection.execute(_SESSION)
    connection.commit()
    return connection
