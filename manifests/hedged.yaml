# yaml-language-server: $schema=manifest.schema.json
# Hedged calls: each region is asked twice, and the slower call is cancelled.
name: hedged
deadline: 2s
authority: first_success   # the loser's cancellation is no failure
proof: status              # a successful span is enough, and the verdict says so
required:
  - {id: eu, tool: quote, attributes: {region: eu}}
  - {id: us, tool: quote, attributes: {region: us}}
