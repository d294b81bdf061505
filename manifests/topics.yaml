# yaml-language-server: $schema=manifest.schema.json
# One tool, called once for each topic that a planner chose. examples/repair_loop.py runs it.
name: topics
deadline: 2m
required:
  - {id: planner, expect: size(result) > 0}
  - id: research
    key: args.topic                        # each topic is work of its own
    items: {from: planner, value: result}  # the topics that are owed; a fixed list looks like [pricing, churn]
    expect: size(result.sources) > 0       # the proof, with no change to the tool
    authority: last_attempt                # a topic that failed may be tried again
overlap:
  - {name: researchers, members: [research], min_peak: 2}  # judged on each topic's first attempt
