# yaml-language-server: $schema=manifest.schema.json
# A support agent whose tools cannot be edited. All proof comes from `expect`, so no tool has to call `attest`.
name: refund
deadline: 5m
parent: {agent: support}         # the agent's own span is the parent
optional:                        # a customer may only have a question
  - id: look_up_order
    key: args.order              # each order is work of its own
    expect: result.paid
  - id: fraud_check
    key: args.order
    expect: result.risk == 'low'
  - id: refund
    key: args.order
    expect: result.refunded
    after: [look_up_order, fraud_check]   # both must have passed, for the same order
    max_calls: 1                 # for each order
required:
  - id: notify_customer
    when: refund                 # owed only if there was a refund
    expect: result.sent
forbidden: [delete_account]
