name: research
deadline: 1m
parent: {agent: researcher}   # the call's `functionId`
proof: status
required: [docs, code, tests]
