"""An SQLite file that is shared in turn, and refused once it is damaged or replaced."""

import contextlib
import os
import random
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# How many seconds to wait for another writer. It is long because that process may be compiling, or
# rebuilding its state from a long log.
_FOR_WRITERS = 3600
_FOR_READERS = 5  # A whole log is read in less, so this reader has left its query unfinished.


class Database:
    """It keeps SQLite's rollback journal, so that between calls the one file holds everything."""

    def __init__(self, path: Path | None) -> None:
        self.name = ":memory:" if path is None else str(path.resolve())
        with self._explained():
            self._connection = sqlite3.connect(
                self.name, timeout=0, isolation_level=None, check_same_thread=False
            )
        self._file = None if path is None else os.stat(self.name)
        # A spill would lock out readers for the rest of the transaction.
        for setting in ("synchronous = EXTRA", "fullfsync = ON", "cache_spill = OFF"):
            self.run(f"PRAGMA {setting}")

    def run(self, statement: str, *values: Any, patience: float = _FOR_WRITERS) -> list[Any]:
        """SQLite's own waiting is deaf to Ctrl-C, and sleeps so long that it misses its turn."""
        start = time.monotonic()
        with self._explained():
            while True:
                try:
                    return self._connection.execute(statement, values).fetchall()
                except sqlite3.OperationalError as error:
                    if getattr(error, "sqlite_errorcode", 0) % 256 != sqlite3.SQLITE_BUSY:
                        raise
                if (waited := time.monotonic() - start) > patience:
                    raise OSError(
                        f"another program holds the log {self.name}, so nothing was changed. "
                        "Finish its query or close it, and call again"
                    )
                time.sleep(random.uniform(0, min(0.05, 0.0005 + waited / 100)))

    def insert(self, table: str, rows: list[Any]) -> None:
        """Only in a transaction."""
        for row in rows:
            self.run(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", *row)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Keep other processes from writing, and then put all the changes on the disk, or none."""
        try:
            self.run("BEGIN IMMEDIATE")
            yield
            self.run("COMMIT", patience=_FOR_READERS)
        finally:
            with self._explained():
                self._connection.rollback()

    def check_whole(self) -> None:
        (verdict,), *_ = self.run("PRAGMA quick_check")
        ((page,),) = self.run("PRAGMA page_size")
        if verdict != "ok" or (self._file and os.stat(self.name).st_size % page):
            raise self.damaged("it has been cut short or altered")

    def is_the_same_file(self) -> bool:
        """It also forgets the pages that it has read, in case they were overwritten."""
        if self._file is None:
            return True
        self.run("PRAGMA shrink_memory")
        return os.path.exists(self.name) and os.path.samestat(self._file, os.stat(self.name))

    def damaged(self, cause: Any) -> ValueError:
        return ValueError(f"{self.name} is not an agent's log, or is damaged: {cause}")

    def close(self) -> None:
        self._connection.close()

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
            raise self.damaged(error) from error
