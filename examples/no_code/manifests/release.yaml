name: release
deadline: 5m
parent: {agent: releaser}
required: [tests, review]
proof: status
