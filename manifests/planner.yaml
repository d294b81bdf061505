# yaml-language-server: $schema=manifest.schema.json
# An agent is held to its own list of things to do, and to what it claims. examples/planner.py runs it.
name: planner
deadline: 10m
parent: {agent: lead}
proof: status
required:
  - {id: write_todos, authority: each}  # the model may write its list many times
  - id: task
    key: args.description
    items:                              # every item that was ever on the list is owed
      from: write_todos
      value: args.todos.map(t, t.content)
    authority: last_attempt
  - id: send_mail
    when:                               # without `from`, this runs on each output of the model
      value: result.lowerAscii().contains('i have sent')
