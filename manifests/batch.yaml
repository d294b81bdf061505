# yaml-language-server: $schema=manifest.schema.json
# A capped batch: one tool, called once for each document, four at a time.
name: batch
deadline: 10m
required:
  - id: summarize
    authority: each   # every call is work of its own, and must succeed
    min_calls: 10     # calls with one digest count once
overlap:
  # Put branch("summarize") inside the semaphore, so that waiting is not measured as work.
  - {name: pool, min_peak: 2, max_peak: 4}
