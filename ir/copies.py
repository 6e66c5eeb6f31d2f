"""The copies that a movement node stands for. A search asks for those of the same nodes thousands of times."""

from weakref import WeakKeyDictionary

from alohac.ir.graph import Node, Origin
from alohac.ir.ops import Movement
from alohac.ir.ops.movement import Copy

_KNOWN = WeakKeyDictionary[Origin, list[Copy]]()


def copies_of(node: Node) -> list[Copy]:
    assert isinstance(node.op, Movement)
    if (copies := _KNOWN.get(node.origin)) is None:
        copies = _KNOWN[node.origin] = node.op.copies(node.input_types, node.output.type)
    return copies
