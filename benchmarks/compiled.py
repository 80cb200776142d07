"""Reading the text of a program that XLA has compiled, to see what one round of it does."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from jaxbandit._engine.draws import LOOP_NAME

# These only name a buffer that is already there.
_NO_WORK = {"bitcast", "constant", "get-tuple-element", "opt-barrier", "parameter", "tuple"}
_IN_PLACE = {"dynamic-update-slice", "scatter"}
_ARRAY = re.compile(r"\b[a-z]+(\d*)\[([\d,]*)\]")
_OPERATION = re.compile(r"\s+(?:ROOT )?%(\S+) = (.*?) ([a-z][\w-]*)\((.*)")


class Operation(NamedTuple):
    name: str
    result: str
    kind: str
    rest: str  # Its operands and attributes.

    def calls(self, *attributes: str) -> list[str]:
        """The computations that these attributes name."""
        named = re.findall(rf"\b(?:{'|'.join(attributes)})=(\{{.*?\}}|%[\w.-]+)", self.rest)
        return re.findall(r"%([\w.-]+)", " ".join(named))

    @property
    def branches(self) -> list[str]:
        return self.calls("branch_computations", "true_computation", "false_computation")

    @property
    def bytes(self) -> int:
        return sum(
            int(bits or 8) // 8 * math.prod(map(int, filter(None, sizes.split(","))))
            for bits, sizes in _ARRAY.findall(self.result)
        )


Computations = dict[str, list[Operation]]


class Cost(NamedTuple):
    kernels: int
    waits: int  # For the host: each branch, and each loop whose length XLA does not know.
    written: int  # Bytes, without the updates in place.
    inside: list["Cost"]  # Of a turn of each loop, and of each branch. They may not be taken.


def parse(text: str) -> Computations:
    computations: Computations = {}
    for part in re.finditer(r"^(?:ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", text, re.M | re.S):
        found = map(_OPERATION.match, part[2].splitlines())
        computations[part[1]] = [Operation(*each.groups()) for each in found if each]
    return computations


def loop_over_rounds(computations: Computations) -> Operation:
    loops = (op for body in computations.values() for op in body if op.kind == "while")
    return next(op for op in loops if re.search(rf'\b{LOOP_NAME}\)*/while"', op.rest))


def cost_of_round(text: str) -> Cost:
    computations = parse(text)
    loop = _cost(computations, [loop_over_rounds(computations)])
    return loop.inside[0]._replace(waits=loop.waits + loop.inside[0].waits)


def writes(computations: Computations, body: list[Operation]) -> Iterator[Operation]:
    """The operations that fill a new buffer, outside the loops and branches."""
    for op in body:
        if op.kind == "call":
            yield from writes(computations, computations[op.calls("to_apply")[0]])
        elif op.kind not in {*_NO_WORK, "while", "conditional"} and not _in_place(computations, op):
            yield op


def _in_place(computations: Computations, op: Operation) -> bool:
    """Whether it, or the operation that gives a fusion its result, only updates a part."""
    if op.kind != "fusion":
        return op.kind in _IN_PLACE
    fused = computations[op.calls("calls")[0]]
    return next((o.kind for o in reversed(fused) if o.kind not in _NO_WORK), "") in _IN_PLACE


def _cost(computations: Computations, body: list[Operation]) -> Cost:
    kernels, waits, inside = 0, 0, []
    for op in body:
        if op.kind == "while":
            turn = [each for name in op.calls("condition", "body") for each in computations[name]]
            inside.append(_cost(computations, turn))
            waits += "known_trip_count" not in op.rest
        elif op.kind == "conditional":
            inside += [_cost(computations, computations[branch]) for branch in op.branches]
            waits += 1
        else:
            kernels += op.kind not in _NO_WORK
    return Cost(kernels, waits, sum(op.bytes for op in writes(computations, body)), inside)
