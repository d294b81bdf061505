# yaml-language-server: $schema=manifest.schema.json
# Research with an optional quorum: two sources are owed, and at least one of two more.
name: research
deadline: 30s            # from the freeze
required: [docs, code]   # each fits the tool or agent of that name
optional: [news, forum]
optional_quorum: 1       # never stands in for a required branch
overlap:
  - {name: lookups, members: [docs, code], min_peak: 2}
