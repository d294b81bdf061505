"""Messages about failed runs, sent through Apprise. They hold names and reasons, and never a run's content."""

import logging
import re
from hashlib import blake2b

import msgspec

from .._extras import require
from .._model.text import listing, plural, quote
from .._runs.replay import JudgedRun

_ZERO_WIDTH_SPACE = "\u200b"
_LOOKALIKES = str.maketrans("<>[]`&", "\u2039\u203a()'\uff06")


class NotifyError(OSError):
    pass


class Failure(msgspec.Struct, frozen=True):
    """What a message says of a failed run. Its summary is left out, since that can name the items of a plan."""

    service: str | None
    manifest: str | None
    reason: str
    state: str
    agent: str | None
    branches: list[str]
    links: list[str]

    @classmethod
    def of(cls, run: JudgedRun, links: list[str]) -> "Failure":
        verdict = run.verdict
        overlap = verdict.overlap.finding if verdict.ok else None
        branches = dict.fromkeys(finding.branch for finding in verdict.findings if finding.branch)
        reason = overlap.code if overlap else verdict.reason
        return cls(run.service, verdict.manifest, reason, verdict.state.value, run.agent, list(branches)[:100], links)


def compose(latest: Failure, count: int) -> tuple[str, str]:
    """Return the title and the body of a message about `count` runs that failed as `latest` did."""
    service = f" in {quote(latest.service)}" if latest.service else ""
    title = f"{plural(count, 'run')} of {quote(latest.manifest or 'no manifest')}{service} failed: {latest.reason}"
    run = "The run" if count == 1 else "The latest of them"
    lines = [f"{run} is {latest.state} ({latest.reason})."]
    if latest.agent:
        lines.append(f"Parent: {quote(latest.agent)}")
    if latest.branches:
        lines.append(f"Branches: {listing(latest.branches)}")
    return _inert(title), "\n".join([*map(_inert, lines), *latest.links])


def _inert(text: str) -> str:
    """Names come from spans, so they must not mention anyone or become a link, in any chat's markup."""
    return re.sub(r"@(?!\d)|:(?=//)", rf"\g<0>{_ZERO_WIDTH_SPACE}", text.translate(_LOOKALIKES))


class Channel:
    """One `--notify` URL. The whole URL is treated as a secret."""

    def __init__(self, url: str, number: int) -> None:
        self._apprise = require("apprise", "--notify", "notify")
        # Apprise logs URLs and the servers' answers.
        logging.getLogger("apprise").disabled = True
        self._service = self._apprise.Apprise.instantiate(url.strip())
        if self._service is None:
            raise NotifyError(
                f"--notify: Apprise cannot use URL number {number}; check it, and whether its service needs another "
                "package, with `apprise --dry-run -vv -b test URL`"
            )
        self.name = f"--notify URL number {number} ({self._service.service_name})"
        self.id = blake2b(url.strip().encode(), digest_size=8).hexdigest()
        """Stands for the URL in the ledger."""

    def send(self, title: str, body: str) -> bool:
        apprise = self._apprise
        sent = apprise.Apprise(self._service).notify(
            body, title, notify_type=apprise.NotifyType.FAILURE, body_format=apprise.NotifyFormat.TEXT
        )
        return bool(sent)
