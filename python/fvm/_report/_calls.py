"""What the Python code that waited was doing. The report chooses a row's kind and advice by it."""

import dis
from types import CodeType


def call_at(code: CodeType, offset: int) -> str:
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
