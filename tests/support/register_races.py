"""Finds, in Hopper's machine code, writes to registers that an asynchronous matrix instruction may still be reading."""

import re

INSTRUCTION = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(@!?U?P\w+ )?([^;]+);")
MOST_GROUPS = 20  # in flight, so that a loop with no wait has an end of states


def races_in(sass):
    code = [(int(address, 16), bool(guard), text.strip()) for address, guard, text in INSTRUCTION.findall(sass)]
    places = {address: place for place, (address, _, _) in enumerate(code)}
    # A state is a place, the registers of each committed group of instructions, and those of the open group.
    left, seen, races = [(0, (), frozenset())], set(), {}
    while left:
        place, groups, fresh = state = left.pop()
        if state in seen or place == len(code):
            continue
        seen.add(state)
        address, guarded, text = code[place]
        if text.startswith("HGMMA"):
            if operand := re.match(r"\S+ R\d+, R(\d+)", text):
                fresh = fresh.union(range(int(operand[1]), int(operand[1]) + 4))
            if "gsb0" in text:
                groups, fresh = (*groups, fresh)[-MOST_GROUPS:], frozenset()
        elif wait := re.match(r"WARPGROUP.DEPBAR.LE gsb0, (\w+)", text):
            groups = groups[max(0, len(groups) - int(wait[1], 16)) :]
        elif fresh.union(*groups).intersection(_written(text)):
            races[address] = f"{address:x}: {text}"
        if jump := re.match(r"BRA.* (0x\w+)", text):
            left.append((places[int(jump[1], 16)], groups, fresh))
        if guarded or not re.fullmatch(r"EXIT|BRA 0x\w+", text):
            left.append((place + 1, groups, fresh))
    return [races[address] for address in sorted(races)]


def _written(text):
    if not (target := re.match(r"(\S+) (?:P\w+, )?R(\d+)(,|$)", text)):
        return ()
    count = 4 if re.search(r"\.128|88\.4", target[1]) else 2 if re.search(r"\.64|WIDE|88\.2", target[1]) else 1
    return range(int(target[2]), int(target[2]) + count)
