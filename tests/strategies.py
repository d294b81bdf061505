"""Small random runs, in the format of the conformance cases."""

import copy

from hypothesis import strategies as st

BRANCHES = ["a", "b", "c"]
_times = st.tuples(st.integers(1, 12), st.integers(0, 6)).map(lambda pair: [pair[0], pair[0] + pair[1]])
_kinds = st.one_of(
    st.fixed_dictionaries({"tool": st.sampled_from([*BRANCHES, "a", "other"])}),
    st.fixed_dictionaries({"tool": st.sampled_from(BRANCHES)}),
    st.fixed_dictionaries({"branch": st.sampled_from(BRANCHES)}),
    st.fixed_dictionaries({"check": st.sampled_from(BRANCHES)}),
    st.sampled_from([{"span": "plain"}, {"span": "publish"}, {"span": "plain", "merged": ["x"]}]),
)
_evidence = st.sampled_from(
    [
        *[{"digest": "x", "verified": True}] * 5,
        {},
        {},
        {"digest": "y", "verified": True},
        {"digest": "x"},
        {"verified": False},
        {"digest": "x", "verified": True, "observed": -1},
    ]
)
_trouble = st.sampled_from(
    [*[{}] * 10, {"error": True}, {"late": True}, {"attempt": "t"}, {"attributes": {"error.type": "GraphInterrupt"}}]
)


@st.composite
def nodes(draw, depth=2, after=0):
    start, end = (time + after for time in draw(_times))
    node = {**draw(_kinds), **draw(_evidence), **draw(_trouble), "at": [start, end]}
    if depth:
        node["spans"] = draw(st.lists(nodes(depth - 1, start - 1), max_size=2 if draw(st.booleans()) else 0))
    if depth == 1 and draw(st.integers(0, 15)) == 7 and "late" not in node:
        node["manifest"] = {"name": "inner", "required": ["a"], "proof": "status"}
    return node


@st.composite
def cases(draw):
    required = draw(st.integers(0, 2))
    manifest = {
        "deadline": draw(st.sampled_from(["60s", "60s", "60s", "12ms"])),
        "required": BRANCHES[:required],
        "optional": BRANCHES[required:],
        "optional_quorum": draw(st.integers(0 if required else 1, 1)),
        "authority": draw(st.sampled_from(["unique", "first_success", "last_attempt", "each"])),
        "proof": draw(st.sampled_from(["verified", "status"])),
        "overlap": [{"name": "pair", "members": ["a", "b"], "min_peak": 2}],
        **draw(st.sampled_from([{}, {}, {}, {"join": {"span": "publish"}}])),
    }
    parent = {"at": [0, draw(st.sampled_from([50, 50, 14]))]}
    parent |= draw(st.sampled_from([{}, {}, {}, {}, {"outcome": "suspended"}, {"error": True}]))
    return {"manifest": manifest, "parent": parent, "spans": draw(st.lists(nodes(), max_size=5))}


@st.composite
def scattered(draw, cases):
    """One of the cases, in which some spans have lost their trace context, or have only a link to the span above."""
    case = copy.deepcopy(draw(cases))
    below = list(case["spans"])
    for node in below:
        node |= draw(st.sampled_from([{}] * 5 + [{"lost": True}, {"lost": True, "error": True}, {"linked": True}]))
        below += node.get("spans", [])
    return case


@st.composite
def cases_with_rules(draw):
    """Mostly healthy calls of three tools, under keys, expectations, order and limits."""
    branches = []
    for place, id in enumerate(BRANCHES):
        keyed = [{}, {"key": "args.order"}, {"key": "args.order", "items": [1, 2][: draw(st.integers(0, 2))]}]
        branches.append(
            {
                "id": id,
                **draw(st.sampled_from(keyed)),
                **draw(st.sampled_from([{}, {"expect": "result.ok"}])),
                **draw(st.sampled_from([{}, {}, {"max_calls": 1}, {"max_calls": 2}])),
                **draw(st.sampled_from([{}, {}, {"after": BRANCHES[:place][-1:]}])),
            }
        )
    required = draw(st.integers(0, 2))
    if required and draw(st.booleans()):
        branches[0]["when"] = "c"
    manifest = {
        "required": branches[:required],
        "optional": branches[required:],
        "forbidden": ["delete_*"],
        "authority": draw(st.sampled_from(["unique", "first_success", "last_attempt"])),
        "proof": "status",
        "overlap": [{"name": "all", "min_peak": "all"}],
    }
    call = st.fixed_dictionaries(
        {
            "tool": st.sampled_from(BRANCHES),
            "at": _times,
            "args": st.fixed_dictionaries({"order": st.integers(1, 2)}),
            "result": st.sampled_from([{"ok": True}] * 4 + [{"ok": False}]),
        }
    )
    trouble = st.sampled_from([{}] * 6 + [{"error": True}, {"refused": True}])
    spans = draw(st.lists(st.builds(lambda *parts: parts[0] | parts[1], call, trouble), max_size=5))
    return {"manifest": manifest, "parent": {"at": [0, 50]}, "spans": spans}
