import json

from otel_fanout import Manifest
from tests.dialects.conversations import conventions
from tests.dialects.test_replies import REPLIES, loop, model_call
from tests.support import App, otlp


def test_names_are_ignored_by_the_option_or_the_variable(cli, tmp_path, monkeypatch):
    app = App()
    with app.span("request"):
        for attributes in loop(conventions, REPLIES[:2]):
            model_call(app, attributes)
    (tmp_path / "trace.json").write_text(json.dumps(otlp(app.spans)))
    assert cli("check", "trace.json", "--auto")[0] == 1
    assert cli("check", "trace.json", "--auto", "--ignore", "other", "--ignore", "sea*")[0] == 0
    assert "--ignore needs --auto" in cli("check", "trace.json", "--ignore", "search")[2]
    monkeypatch.setenv("OTEL_FANOUT_IGNORE", "other, search")
    assert cli("check", "trace.json", "--auto")[0] == 0
    assert Manifest.auto() == Manifest.auto(ignore=["search"])
