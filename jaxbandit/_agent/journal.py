"""An agent's log, as an SQLite file. `docs/live-data.md` gives the format."""

import contextlib
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from jaxbandit._agent.contexts import Level
from jaxbandit._agent.database import Database

FORMAT_VERSION = 2
_APPLICATION = 0x4A584244  # "JXBD" in ASCII, which marks an SQLite file as an agent's log.
_EVENTS = """CREATE TABLE events (
    number INTEGER PRIMARY KEY, kind TEXT NOT NULL, time REAL NOT NULL, id INTEGER, arm TEXT,
    probability REAL, context TEXT, reward REAL, batch INTEGER, chances TEXT,
    checksum INTEGER NOT NULL)"""
_IN_FORMAT_1 = 8  # The columns before `batch`.


class Event(NamedTuple):
    # "add" or "remove" an arm; a "choice"; its "reward"; or "correct" or "withdraw" one.
    kind: str
    time: float
    id: int | None = None
    arm: Any = None
    probability: float | None = None
    context: dict[str, Any] | None = None
    reward: float | None = None
    batch: int | None = None  # Of a choice, and of a reward that `learn_from` gave with it.
    chances: list[float] | None = None  # Of a choice: every arm's, in the order they were added.


class Journal:
    def __init__(self, path: Path | None) -> None:
        self._database = Database(path)
        self.name, self.close = self._database.name, self._database.close
        # The number and the time of the last event that is known to be in the file, and of the
        # last that will be once the transaction ends.
        self._last: tuple[int, float] | None = None
        self._appended: tuple[int, float] | None = None

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        self._appended = None
        with self._database.transaction():
            yield
        self._last = self._appended or self._last

    def settings(self) -> dict[str, Any] | None:
        """The settings that the log was created with, or None if the file is new."""
        ((application, version, tables),) = self._database.run(
            "SELECT *, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        )
        if not tables:
            return None
        if application != _APPLICATION:
            raise ValueError(f"{self.name} is a database, but not an agent's log")
        if version > FORMAT_VERSION:
            raise ValueError(f"{self.name} is in format {version}, of a newer jaxbandit")
        self._database.check_whole()
        rows = self._database.run("SELECT name, value FROM settings")
        return {"least_probability": 0.0} | {name: json.loads(value) for name, value in rows}

    def create(self, settings: dict[str, Any]) -> None:
        self._database.run("CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)")
        self._database.run(f"PRAGMA application_id = {_APPLICATION}")
        self._database.insert("settings", [(n, json.dumps(v)) for n, v in settings.items()])
        self._create_events([])

    def append(self, events: list[Event]) -> None:
        """A log of format 1 is migrated by its first change, so that a read-only one opens too."""
        if len(self._database.run("PRAGMA table_info(events)")) < len(Event._fields) + 2:
            earlier = self.events_after(0)
            self._database.run("DROP TABLE events")
            self._create_events(earlier)
        ((count,),) = self._database.run("SELECT coalesce(max(number), 0) FROM events")
        rows = [_row(number, each) for number, each in enumerate(events, count + 1)]
        self._database.insert("events", rows)
        if events:
            self._appended = count + len(events), events[-1].time

    def events_after(self, count: int) -> list[Event]:
        self._refuse_if_replaced()
        rows = self._database.run("SELECT * FROM events WHERE number > ? ORDER BY number", count)
        if not rows:
            return []
        if rows[-1][0] != count + len(rows):
            raise ValueError(f"events have been deleted from {self.name}, so it cannot be trusted")
        self._last = rows[-1][0], rows[-1][2]
        if len(rows[0]) == _IN_FORMAT_1:
            # Its batches are found from the start.
            return self.events_after(0)[count:] if count else _with_batches(list(map(_event, rows)))
        for row in rows:
            if row[-1] != _checksum(row[:-1]):
                raise self._database.damaged(f"event {row[0]} is not as it was written")
        return [_event(row[:-1]) for row in rows]

    def _create_events(self, events: list[Event]) -> None:
        self._database.run(_EVENTS)
        self._database.run(f"PRAGMA user_version = {FORMAT_VERSION}")
        self.append(events)

    def _refuse_if_replaced(self) -> None:
        query = "SELECT number, time FROM events WHERE number = ?"
        if not self._database.is_the_same_file() or (
            self._last and self._database.run(query, self._last[0]) != [self._last]
        ):
            raise ValueError(
                f"{self.name} was replaced or moved while this agent had it open, so its ids may "
                "now mean other choices. Put the right file in place, and open it again"
            )


def _row(number: int, event: Event) -> tuple[Any, ...]:
    texts = {name: _text(getattr(event, name)) for name in ("arm", "context", "chances")}
    row = number, *event._replace(**texts)
    return *row, _checksum(row)


def _checksum(row: tuple[Any, ...]) -> int:
    # SQLite gives back a whole float for an integer in a column of reals, and 0.0 for −0.0.
    values = [float(each) + 0.0 if isinstance(each, int | float) else each for each in row]
    return zlib.crc32(json.dumps(values, default=repr).encode())


def _event(row: tuple[Any, ...]) -> Event:
    event = Event(*row[1:])
    texts: Any = event.arm, event.context, event.chances
    arm, context, chances = (None if text is None else json.loads(text) for text in texts)
    context = context and {n: Level(*v) if isinstance(v, list) else v for n, v in context.items()}
    arm = tuple(arm) if isinstance(arm, list) else arm
    return event._replace(arm=arm, context=context, chances=chances)


def _text(value: Any) -> Any:
    return None if value is None else json.dumps(value, ensure_ascii=False)


def _with_batches(events: list[Event]) -> list[Event]:
    """Format 1 did not keep them. Choices with nothing in between are taken for one batch.

    `learn_from` wrote each choice and its reward in turn, all with one time.
    """
    batch, numbered = -1, list[Event]()
    for event, following in zip(events, [*events[1:], None], strict=True):
        before = numbered[-1] if numbered else Event("add", 0)
        if event.kind == "choice":
            given = following and (following.id, following.time) == (event.id, event.time)
            goes_on = (
                before.kind == "reward" and before.batch == batch and before.time == event.time
            )
            batch += not (goes_on if given else before.kind == "choice")
        paid_at_once = before.kind == "choice" and (before.id, before.time) == (
            event.id,
            event.time,
        )
        in_batch = event.kind == "choice" or paid_at_once
        numbered.append(event._replace(batch=batch) if in_batch else event)
    return numbered
