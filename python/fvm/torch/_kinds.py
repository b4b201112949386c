"""What a wait was for, as the Python code that made it shows, and what to do about it."""

import dis
from types import CodeType

# What the observer heard. native/report/observer.h has the same list.
DOWNLOAD, UPLOAD, STREAM, DEVICE, EVENT, ITEM, RESULT = range(1, 8)

_KIND_OF_USE = {
    **dict.fromkeys(("item", "float", "int", "bool", "complex", "<condition>"), "item"),
    **dict.fromkeys(("cpu", "to", "numpy"), "cpu"),
    **dict.fromkeys(("nonzero", "argwhere", "where"), "nonzero"),
    **dict.fromkeys(("masked_select", "<subscript>"), "mask"),
    "tolist": "tolist",
}

LEAVE = "Leave it."
_ADVICE = {
    "item": "Read it with fvm.lazy_item, or start it with fvm.item_async and take its result a step later.",
    "items": "Read these values together, with fvm.items.",
    "condition": "Choose on the device with torch.where, or test only every few steps.",
    "nonzero": "Keep the shape fixed, with torch.where(condition, x, y), so that the host needs no count.",
    "upload": "Upload with non_blocking=True, from a DataLoader with pin_memory=True, or once if it never changes.",
    "copy": "If the values can come later, copy them to pinned memory with non_blocking=True.",
    "sync": "Leave it if it times something or guards memory, and otherwise remove it.",
    "result": "Leave it: the host is already running ahead.",
    "backward": "An op's gradient waits: look for masks, nonzero() or item() in the forward pass.",
}
_ADVICE |= {"mask": _ADVICE["nonzero"], "cpu": _ADVICE["copy"], "tolist": _ADVICE["copy"]}


def describe(heard: int, code: CodeType, offset: int, *, follows_a_read: bool) -> tuple[str, str]:
    """The kind of the wait at that instruction, and the advice for it."""
    use = _use_at(code, offset)
    kind = {DOWNLOAD: _KIND_OF_USE.get(use, "copy"), UPLOAD: "upload", ITEM: "item"}.get(heard, "sync")
    if use == "run_backward":
        topic = "backward"
    elif heard == RESULT:
        topic = "result"
    elif kind == "item" and use in ("<condition>", "bool"):
        topic = "condition"
    else:
        topic = "items" if kind == "item" and follows_a_read and use != "items" else kind
    return kind, _ADVICE[topic]


def _use_at(code: CodeType, offset: int) -> str:
    """The name that the instruction calls, or what else it does with a tensor. It is empty if that is unknown."""
    if code.co_name == "_engine_run_backward":
        return "run_backward"
    before = [each for each in dis.get_instructions(code) if each.offset <= offset]
    if not before:
        return ""
    last = before.pop()
    if "SUBSCR" in last.opname or last.argrepr == "[]":
        return "<subscript>"
    if "JUMP_IF" in last.opname or "_IF_" in last.opname or last.opname in ("TO_BOOL", "UNARY_NOT", "COMPARE_OP"):
        return "<condition>"
    if "CALL" not in last.opname or last.arg is None:
        return ""
    # Go back over the instructions that pushed the arguments. Python 3.11 has two instructions for one call.
    pushed = last.arg + last.opname.endswith("_KW")
    before = before[:-1] if before[-1].opname == "PRECALL" else before
    while before and (pushed > 0 or before[-1].opname in ("PUSH_NULL", "KW_NAMES", "EXTENDED_ARG")):
        each = before.pop()
        pushed -= dis.stack_effect(each.opcode, each.arg, jump=False) if pushed > 0 else 0
    return str(before[-1].argval) if before and before[-1].opname.startswith("LOAD_") else ""
