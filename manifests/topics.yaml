# yaml-language-server: $schema=manifest.schema.json
# One tool, called once for each topic of a plan. examples/repair_loop.py builds this at run time.
name: topics
deadline: 2m
required:
  - id: research
    key: args.topic                   # each topic is work of its own
    items: [pricing, churn, latency]  # the topics that are owed; a call for any other is ignored
    expect: size(result.sources) > 0  # the proof, with no change to the tool
    authority: last_attempt           # a topic that failed may be tried again
overlap:
  - {name: researchers, min_peak: 2}  # judged on each topic's first attempt; `all` asks for every topic at once
