"""An agent's log, as an SQLite file. `docs/live-data.md` gives the format."""

import contextlib
import json
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

FORMAT_VERSION = 1
_APPLICATION = 0x4A584244  # "JXBD" in ASCII, which marks an SQLite file as an agent's log.
# How many seconds to wait for another process's lock. It is long because that process may be
# compiling, or rebuilding its state from a long log.
_PATIENCE = 3600
_SCHEMA = (
    "CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    """CREATE TABLE events (
        number INTEGER PRIMARY KEY, kind TEXT NOT NULL, time REAL NOT NULL, id INTEGER,
        arm TEXT, probability REAL, context TEXT, reward REAL, UNIQUE (kind, id))""",
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


class Event(NamedTuple):
    kind: str  # "add" or "remove" an arm, a "choice", or its "reward".
    time: float
    id: int | None = None
    arm: Any = None
    probability: float | None = None
    context: dict[str, Any] | None = None
    reward: float | None = None


class Journal:
    def __init__(self, path: Path | None) -> None:
        self.name = ":memory:" if path is None else str(path.resolve())
        with self._explained():
            self._database = sqlite3.connect(
                self.name, _PATIENCE, isolation_level=None, check_same_thread=False
            )
            self._database.execute("PRAGMA synchronous = EXTRA")

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Keep other processes from writing, and then put all the changes on the disk, or none."""
        with self._explained(), self._database:
            self._database.execute("BEGIN IMMEDIATE")
            yield

    def settings(self) -> dict[str, Any] | None:
        """The settings that the log was created with, or None if the file is new."""
        with self._explained():
            application, version, tables = self._database.execute(
                "SELECT *, (SELECT count(*) FROM sqlite_master) "
                "FROM pragma_application_id, pragma_user_version"
            ).fetchone()
            if not tables:
                return None
            if application != _APPLICATION:
                raise ValueError(f"{self.name} is a database, but not an agent's log")
            if version > FORMAT_VERSION:
                raise ValueError(f"{self.name} is in format {version}, of a newer jaxbandit")
            rows = self._database.execute("SELECT name, value FROM settings")
            return {name: json.loads(value) for name, value in rows}

    def create(self, settings: dict[str, Any]) -> None:
        for statement in _SCHEMA:
            self._database.execute(statement)
        rows = [(name, json.dumps(value)) for name, value in settings.items()]
        self._database.executemany("INSERT INTO settings VALUES (?, ?)", rows)

    def append(self, events: list[Event]) -> None:
        rows = [each._replace(arm=_text(each.arm), context=_text(each.context)) for each in events]
        self._database.executemany("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", rows)

    def events_after(self, count: int) -> list[Event]:
        with self._explained():
            query = "SELECT * FROM events WHERE number > ? ORDER BY number"
            rows = self._database.execute(query, (count,)).fetchall()
        if rows and rows[-1][0] != count + len(rows):
            raise ValueError(f"events have been deleted from {self.name}, so it cannot be trusted")
        events = (Event(*row[1:]) for row in rows)
        return [e._replace(arm=_value(e.arm), context=_value(e.context)) for e in events]

    def close(self) -> None:
        self._database.close()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        """Turn SQLite's errors into ones that name the log and the likely cause."""
        try:
            yield
        except sqlite3.OperationalError as error:
            raise OSError(f"cannot use the log {self.name}: {error}") from error
        except sqlite3.ProgrammingError as error:
            raise ValueError("the agent is closed") from error
        except sqlite3.DatabaseError as error:
            raise ValueError(
                f"{self.name} is not an agent's log, or is damaged: {error}"
            ) from error


def _text(value: Any) -> Any:
    return None if value is None else json.dumps(value, ensure_ascii=False)


def _value(text: Any) -> Any:
    value = None if text is None else json.loads(text)
    return tuple(value) if isinstance(value, list) else value
