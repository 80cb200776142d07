"""What became of each row of a file. None may go missing in silence."""

from collections.abc import Collection, Iterable


class Account:
    """A row is known by its number in a spreadsheet. Blank rows are not counted."""

    def __init__(self) -> None:
        self._open: set[int] = set()
        self._notes: dict[str, list[int]] = {}  # Each with the rows that it lists, if any.

    def enter(self, row: int) -> None:
        self._open.add(row)

    def leave_out(self, reason: str, rows: Iterable[int]) -> None:
        self.point_out(reason, rows := list(rows))
        self._open.difference_update(rows)

    def point_out(self, remark: str, rows: Iterable[int]) -> None:
        """`remark` is a sentence, with {} in place of the rows."""
        if rows := list(rows):
            self._notes.setdefault(remark, []).extend(rows)

    def say(self, sentence: str, covering: Iterable[int] = ()) -> None:
        self._open.difference_update(covering)
        self._notes.setdefault(sentence, [])

    def closed(self, used: Iterable[int]) -> list[str]:
        """The notes for the user, once every other row is found among those that are `used`."""
        if lost := self._open.difference(used):
            raise ValueError(f"cannot tell what {listed(lost)} should mean. Mend or remove them")
        return [
            note.replace("{}", listed(rows)) if rows else note for note, rows in self._notes.items()
        ]


def listed(rows: Collection[int]) -> str:
    shown = ", ".join(map(str, sorted(rows)[:10]))
    if len(rows) == 1:
        return f"row {shown}"
    return f"rows {shown}" + (f" and {len(rows) - 10:,} more" if len(rows) > 10 else "")
