"""Turns a snapshot of a run into a verdict. The package is pure: it uses no clock, lock, I/O or SDK.

Start with `judge.py`, which takes these steps in order.

1. Find the calls that models asked for.
    `model_calls.py` merges the spans of one model call into a *turn*. `calls.py` lists each turn's requests, and
    `pairing.py` finds their spans and replies. Where tools are not traced, `stand_ins.py` makes a record from a
    request and its reply, and `borrowed.py` finds the outcomes of its expressions on the model's spans.
2. Sort the spans into the attempts of each branch (`attempt_tally.py`).
    `below.py` passes evidence and failures up to the call above. `attempts.py` folds the spans of one call together
    and adds its checks.
3. Give each branch a status (`tally.py`). The resulting `Tally` is what every later step reads.
    `authority.py` decides whether attempts cover their work, `keys.py` does so for each key, and `plans.py` reads
    what is owed from the run itself.
4. Apply the rules, which give findings (`rules.py`).
    `order.py` checks `forbidden`, `max_calls` and, with `prerequisites.py`, `after`. `unsure.py` repeats that for
    calls that may not have run. `merge.py` checks the join. `requested.py` checks `requested_calls`, with `owed.py`,
    `retries.py`, `special_requests.py`, `unread.py` and `model_failures.py`.
5. Look up the state in the table in `states.py`.
    `blind_spots.py` keeps the verdict from saying more than was recorded. `blind_instrumentations.py`,
    `lost_requests.py` and `revisions.py` each find one way in which the record may be incomplete.
6. Measure the overlap (`overlap.py`), which never changes the state.
    `timed_calls.py` puts calls into turns. `meter.py` measures a set of calls with `intervals.py`, `serial.py` and
    `hidden_serial.py`. `groups.py` and `group_limits.py` judge the manifest's groups.
7. Write the verdict.
    `rows.py` makes its rows. `messages.py` and `expression_messages.py` word it for people, and `feedback.py` for a
    model.

`allows` needs only step 2 and `order.py` in most runs. `narrowing.py` and `settled.py` keep it quick in a long run, by
leaving out the calls that can no longer change its answer. `ancestry.py` walks up the tree of spans, and `pauses.py`
tells whether a call still waits for approval.
"""
