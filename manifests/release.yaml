# yaml-language-server: $schema=manifest.schema.json
# A release gate: nothing is published without the review.
name: release
deadline: 2d                     # long enough for a person; see suspend()
required:
  - build
  - id: tests
    authority: last_attempt      # a retry replaces the earlier try
  - id: review
    agent: reviewer              # a sub-agent, not a tool of the same name
join: {tool: publish}            # must succeed, and start only once the rest is in
