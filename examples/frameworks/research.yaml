name: research
deadline: 30s
required: [docs, code]
overlap:
  - {name: lookups, min_peak: 2}
