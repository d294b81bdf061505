"""One module for each framework, all with the same two names.

`instrument(instrumentation)` switches tracing on, for the global provider. `Lead(script)` is an agent with:

    await run()             to its end, or to a pause
    run_sync()              the framework's synchronous entry point, if it has one
    stream()                an async iterator of the framework's events
    await answer(approved)  go on after a pause

Where MCP is tested, `mcp_server(command)` gives an async context manager that connects to a server over stdio.

Each is set up so that the agent carries on after a tool has raised.
"""
