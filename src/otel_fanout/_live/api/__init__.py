"""The helpers that an application or an integration calls.

For applications: `fan_out.py` opens a run, `scopes.py` a branch, and `evidence.py` attests results. `gates.py` has the
questions that can be asked during a run, of which `permissions.py` answers `allows`. For integrations: `observed.py`
and `messages.py`. All of them find their span through `current.py`.
"""
