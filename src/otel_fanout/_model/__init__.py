"""The values that the layers pass to one another: spans, records, manifests and verdicts.

From a span to a verdict:
    `span.py` is a span with its content, and `record.py` is what is kept of it without content. `snapshot.py` holds a
    run's records for the judge. `verdict.py` is the judge's answer, and `faults.py` sums that up for reports.
Manifests:
    `schema.py` declares and validates the keys, after `spelling.py` has normalized what people type. `terms.py` works
    out what each branch owes, `matching.py` indexes the selectors, and `manifest.py` puts these together.
Expressions:
    `cel/` runs CEL. `expressions.py` pairs an expression with its purpose, which makes a *query*. `outcomes.py` holds
    what queries gave, and `evaluated.py` puts that into a record.
What a ledger stores:
    `history.py` has freezes and reported verdicts, `decisions.py` has the answers of `allows`, and `stored_record.py`
    decodes records.

The other files are tables (`instrumentations.py`, `limits.py`) and conversions (`digest.py`, `plain.py`, `text.py`,
`values.py`).
"""
