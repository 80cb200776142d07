"""What a sheet's values do not show: hidden rows, errors, and formulas that have no result."""

import zipfile
from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import Any
from xml.etree import ElementTree

from openpyxl.utils import coordinate_to_tuple

from jaxbandit._tables.values import ERROR, TYPED, UNCOMPUTED

Markup = tuple[set[int], dict[int, dict[int, str]]]
"""The hidden rows, and by row and place, the text that stands for some cells."""


def markup_of(path: Path, title: str) -> Markup:
    """Nothing is found in the binary formats, .xls and .xlsb."""
    if path.suffix.lower() == ".xlsb" or not zipfile.is_zipfile(path):
        return set(), {}
    with zipfile.ZipFile(path) as archive:
        return (_of_ods if "content.xml" in archive.namelist() else _of_xlsx)(archive, title)


def _of_xlsx(archive: zipfile.ZipFile, title: str) -> Markup:
    book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    link = {each.get("name"): _attribute(each, "id") for each in book.findall(".//{*}sheet")}[title]
    target = {each.get("Id"): each.attrib["Target"] for each in links}[link]
    # A program that cannot compute formulas stores 0, and asks the next reader to do so.
    stale = any(each.get("fullCalcOnLoad") in ("1", "true") for each in book.findall("{*}calcPr"))
    hidden, zeros, computed, number = set(), [], set(), 0
    instead: dict[int, dict[int, str]] = defaultdict(dict)
    for row in _elements(archive, str(PurePosixPath("/xl", target))[1:], "row"):
        number, place = int(row.get("r", number + 1)), -1
        if row.get("hidden") in ("1", "true"):
            hidden.add(number)
        for cell in row:
            place = coordinate_to_tuple(cell.get("r"))[1] - 1 if cell.get("r") else place + 1
            parts = {part.tag.rpartition("}")[2]: part.text for part in cell}
            if cell.get("t") == "e":
                instead[number][place] = parts.get("v") or "#VALUE!"
            elif "f" in parts and not parts.get("v") and cell.get("t") != "str":
                instead[number][place] = TYPED  # It is empty, but its row is not blank.
            elif "f" in parts and stale and parts.get("v") == "0":
                zeros.append((number, place))
            elif "f" in parts:
                computed.add(place)
    for number, place in zeros:
        if place not in computed:
            instead[number][place] = UNCOMPUTED
    return hidden, instead


def _of_ods(archive: zipfile.ZipFile, title: str) -> Markup:
    hidden, instead, number = set[int](), defaultdict[int, dict[int, str]](dict), 1
    for element in _elements(archive, "content.xml", "table-row", "table"):
        if element.tag.endswith("}table"):
            if _attribute(element, "name") == title:
                break
            hidden, instead, number = set(), defaultdict(dict), 1
            continue
        rows, places = _span(element, number, "rows"), range(0)
        number = rows.stop
        if _attribute(element, "visibility") in ("filter", "collapse"):
            hidden.update(rows)
        for cell in element:
            places, shown = _span(cell, places.stop, "columns"), "".join(cell.itertext()).strip()
            unknown = not shown and _attribute(cell, "value") == "0"
            if _attribute(cell, "formula") and (
                unknown or ERROR.fullmatch(shown) or shown == "#N/A"
            ):
                for row in rows:
                    instead[row] |= dict.fromkeys(places, shown or UNCOMPUTED)
    return hidden, instead


def _span(element: Any, first: int, kind: str) -> range:
    return range(first, first + int(_attribute(element, f"number-{kind}-repeated") or 1))


def _elements(archive: zipfile.ZipFile, name: str, *tags: str) -> Any:
    with archive.open(name) as file:
        for _, element in ElementTree.iterparse(file):
            if element.tag.rpartition("}")[2] in tags:
                yield element
                element.clear()


def _attribute(element: Any, name: str) -> str | None:
    return next((value for key, value in element.items() if key.endswith("}" + name)), None)
