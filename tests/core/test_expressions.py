"""CEL: its extensions, its cost, and what it says to people who write Python or JavaScript."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_fanout import Manifest, ManifestError
from otel_fanout._model.cel.program import compile_expression
from otel_fanout._model.expressions import Query
from tests.live.test_rules import COMPLETE, NO_CONTENT, call
from tests.support import manifest

PROSE = "One thing, another thing, and a third. " * 250
HITS = {"hits": [{"id": n, "tags": ["a"], "text": PROSE} for n in range(20)], "ids": list(range(20))}
MANY = {"hits": [{"id": n, "tags": ["a", "b"], "text": PROSE[:1500]} for n in range(2000)], "ids": list(range(2000))}


def verdict_on(app, expect, result, **args):
    with app.fan_out(manifest({"id": "a", "expect": expect})):
        call(app, "a", result, **args)
    assert [run for run in app.replayed() if run != app.last] == []
    return app.verdicts[-1]


@pytest.mark.parametrize("result", [HITS, MANY], ids=["long texts", "many hits"])
@pytest.mark.parametrize(
    "expect",
    [
        "result.hits.exists(h, h.id == args.id)",
        "result.hits.all(h, h.tags.exists(t, t == 'a'))",
        "result.hits.all(h, h.tags.all(t, t != h.text))",
        "result.hits.all(h, h.id in result.ids && size(result.hits) > h.id)",
        "size(result.hits.filter(h, h.text.lowerAscii().contains(args.word)).map(h, [h, h.text + h.text])) > 0",
        "result.hits[0].text.split(',').exists(part, part.trim().startsWith(args.word))",
        "args.words.all(w, result.hits.exists(h, h.text.replace(',', '').contains(w)))",
    ],
    ids=range(7),
)
def test_prose_beside_a_list_does_not_make_an_expression_costly(app, expect, result):
    assert verdict_on(app, expect, result, id=3, word="another", words=["thing", "third"]).state == "complete"


@pytest.mark.parametrize(
    ("expect", "result"),
    [
        ("result.all(x, x >= 0)", list(range(20_000))),
        ("result.rows.all(x, result.text.contains('y'))", {"rows": [0] * 9000, "text": "x" * 10**6 + "y"}),
        ("result.replace('', result) != ''", "x" * 10**5),
        ("result" + ".replace('x', 'xxxxxxxxxx')" * 12 + " != ''", "x"),
        ("result.split('').join(result) != ''", "x" * 10**5),
        ("size(result.map(a, result.map(b, result))) > 0", list(range(3000))),
        ("optional.of(result)" + ".optMap(a, a + a)" * 5 + ".hasValue()", "text" * 10**6),
    ],
    ids=range(7),
)
def test_an_expression_that_is_refused_for_its_cost_says_so(app, expect, result):
    verdict = verdict_on(app, expect, result)
    assert app.last == NO_CONTENT
    assert "refused for its cost" in verdict.summary
    assert "capture" not in str(verdict)


@pytest.mark.parametrize("result", ['{"rows": [1, 2', "[" * 500 + "]" * 500], ids=["cut", "deep"])
def test_content_that_was_recorded_but_cannot_be_read_is_not_blamed_on_its_capture(app, result):
    verdict = verdict_on(app, "size(result) > 0", result)
    assert app.last == NO_CONTENT
    assert "cut short, or is past the limit" in verdict.summary
    assert "capture" not in str(verdict)


def test_a_key_that_does_not_fit_the_arguments_is_not_blamed_on_their_capture(app):
    with app.fan_out(manifest({"id": "a", "key": "args.topic"}, proof="status")):
        call(app, "a", subject="pricing")
    assert app.last == NO_CONTENT
    assert "`args.topic` gave no answer: the field 'topic' is missing" in app.verdicts[-1].summary
    assert "capture" not in str(app.verdicts[-1])


@pytest.mark.parametrize(
    "expect",
    [
        "result.name.lowerAscii().trim().split(' ') == ['ada', 'lovelace']",
        "result.?error.orValue('') == '' && result.?name.hasValue()",
        "result.tags[?5].orValue('none') == 'none' && result.tags.join('+') == 'a+b'",
    ],
)
def test_the_strings_and_optional_extensions(app, expect):
    verdict_on(app, expect, {"name": " Ada Lovelace ", "tags": ["a", "b"]})
    assert app.last == COMPLETE


@pytest.mark.parametrize(
    ("expect", "spelling"),
    [
        ("len(result) > 0", "write size(x)"),
        ("result.a and result.b", "write &&"),
        ("result.a or result.b", "write ||"),
        ("not result.a", "write !"),
        ("result.error == None", "write null"),
        ("result.error is None", "write == or !="),
        ("result.ok == True", "write true"),
        ("result.n === 1", "write =="),
        ("result.text.lower() == 'and'", "write x.lowerAscii()"),
        ("result.text.includes('None')", "text.contains(x)"),
        ("result.get('n') > 0", "x.?field.orValue(default)"),
        ("result?.n > 0", "x.?field.orValue(default)"),
        ("result.rows.every(x => x > 0)", "list.all(x, ...)"),
        ("size([x for x in result]) > 0", "list.map(x, x.name)"),
        ("size(result) > 0.5", "does not mix int and double"),
        ("result.n * 1.5 > 0", "write 100.0 for 100"),
        ("result.?ok", "add .orValue(default)"),
    ],
)
def test_python_and_javascript_are_refused_with_the_spelling_that_works(expect, spelling):
    with pytest.raises(ManifestError) as refusal:
        Manifest(name="m", deadline=1, required=[{"id": "a", "expect": expect}])
    assert spelling in str(refusal.value)


@pytest.mark.parametrize(
    ("expect", "spelling"),
    [
        ("result.rows.length > 0", "write size(x)"),
        ("result.length > 0", "write size(x)"),
        ("result.error == ''", "has(x.error) or x.?error.orValue(default)"),
        ("result.score * 100 > 10", "write 100.0 for 100"),
        ("'SE' in result.text", "text.contains(x)"),
        ("result[result.text] == 1", "a field is missing"),
        ("result.rows", "must give true or false"),
    ],
)
def test_what_shows_only_on_the_content_gets_the_spelling_too_and_never_quotes_it(app, expect, spelling):
    verdict = verdict_on(app, expect, {"rows": [1], "score": 0.5, "text": "SECRET"})
    assert (verdict.reason, spelling in verdict.summary) == ("check_failed", True)
    assert "SECRET" not in str(verdict) + str(app.exported("execute_tool a").attributes["fanout.replay.outcomes"])


@given(st.integers(0, 700), st.integers(1, 7))
def test_a_list_that_is_built_in_slices_is_the_same_list(length, step):
    rows = [{"n": n, "text": "some text"} for n in range(length)]
    program = compile_expression("result.rows.filter(r, r.n % args.step == 0) // each\n.map(r, r.n + args.step)")
    found = program.evaluate({"result": {"rows": rows}, "args": {"step": step}})
    assert found == [n + step for n in range(0, length, step)]


def test_an_error_in_one_slice_is_the_error_of_the_list():
    rows = [{"n": n} for n in range(900)] + [{}]
    assert Query.of("items", "result.map(r, r.n)").ask({"result": rows}).error == "field n"
