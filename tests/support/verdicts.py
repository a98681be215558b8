"""Reading verdicts back from exported spans."""


def column(turns, name):
    return [turn.get(name) for turn in turns]


def misses(turns):
    """The cause of each miss, by the call's position from 1."""
    return {n: t["miss.cause"] for n, t in enumerate(turns, 1) if t.get("outcome") == "miss"}


def part(turn, expected):
    """As much of the turn as is expected, so that a failed comparison shows the difference."""
    return {name: turn.get(name) for name in expected}


def sessions(turns):
    """Each call's session as a letter, in order of first appearance: "aab" is two sessions."""
    ids = column(turns, "session.id")
    order = list(dict.fromkeys(ids))
    return "".join(chr(ord("a") + order.index(each)) for each in ids)
