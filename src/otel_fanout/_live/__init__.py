"""The span processor, which follows the spans of a running application and judges its runs.

Theory of operation
===================

A *run* is one fan-out: a parent span that has a manifest, and the spans below it. The processor's job is to turn each
of those spans into a record without content, and to hand the records to the judge at the right moments. It decides no
verdict itself. `_runs/` and `_judge/` do that, with the same code as for a trace file.

Three things shape the design:

1. Any open span may yet be given a manifest. So the processor keeps a small node for every living span, and links it
   to its parent's node. The nodes are weak references, which never keep a span alive.
2. The verdict has to be on the parent before an exporter sees it, and a cancellation can only be seen on the thread
   that ends a span. The SDK's `on_end` is too late for both. So a span of a run has its `end` method replaced.
3. The application must not notice. No hook raises. An event loop and the garbage collector never wait for a ledger. A
   fault of our own makes the run `uncertain`, and never `complete`.

The life of one span:

    on_start ──> a node in the tree ──> is there a run above? ── no ──> nothing more, unless it has a manifest
                                              │ yes
                                              v
                        it joins the run as an OpenSpan, and its `end` is replaced
                                              │    `attest`, `allows` and integrations write on the OpenSpan
                                              v
    end ───────> it is read into a SpanRecord ──> the run's Assembly, and the ledger

The life of one run (state/lifecycle.py has the whole table):

    a span has a manifest ──> FREEZING ──> OPEN ──> ENDING ──> CLOSED or SUSPENDED
                                            │          │
                  a gate, or the deadline ──┤          ├── the verdict is written on the parent
                                            v          v
                                     snapshot ──> judge ──> verdict ──> _emit/

The folders, each of which imports only those above it in this list:

    state/     One run, its open spans, and the registry of a processor's runs. It knows of one process only.
    tracking/  The SDK's hooks. They find the run of each span as it starts, and read the span as it ends.
    api/       What applications and integrations call: `fan_out`, `branch`, `attest` and the gates.
    workers/   What changes when several processes share a ledger, as subclasses of the classes in state/.
    setup/     `install` and `FanoutProcessor`, which put the parts together. Only it imports workers/.

Beside them, loops.py measures event loops, offload.py moves work to other threads, and vendors.py finds the providers
of tracing vendors. The SDK's private parts are used in `_sdk.py` alone.

Threads. The hooks run on the application's threads, any number at once. A shared collection is changed by one
assignment and read through a copy, so most code takes no lock. Each change of a run's stage takes the run's lock, which
settles who was first. One timer thread serves all deadlines, and one thread does the I/O of each database.
"""
