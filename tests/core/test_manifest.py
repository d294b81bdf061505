import copy
import json
import pickle
from datetime import timedelta
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML

from otel_fanout import FanoutProcessor, Manifest, ManifestError
from otel_fanout._model.schema import json_schema
from otel_fanout.testing import check
from tests.support import document, finish, manifest, raw_span

EXAMPLES = Path(__file__).parents[2] / "manifests"
GOOD = "name: job\ndeadline: 60s\nrequired: [a, b]\n"


@pytest.mark.parametrize(
    ("given", "seconds"),
    [
        ("500ms", 0.5),
        ("30s", 30),
        ("5m", 300),
        ("1h30m", 5400),
        ("1h 30m", 5400),
        ("2d", 172800),
        (1.5, 1.5),
        (7, 7),
        ("7", 7),
        ("2 min", 120),
        ("90 Seconds", 90),
        ("1 hour and 30 minutes", 5400),
        ("1 hr, 5 secs", 3605),
        ("250\xa0milliseconds", 0.25),
        (".5s", 0.5),
        ("1 day", 86400),
        (timedelta(minutes=1), 60),
    ],
)
def test_a_deadline_has_many_spellings(given, seconds):
    assert manifest("a", deadline=given).deadline == timedelta(seconds=seconds)
    assert manifest("a", deadline=given).digest == manifest("a", deadline=seconds).digest


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"optional_quorom": 1}, "unknown key 'optional_quorom'; did you mean 'optional_quorum'"),
        ({"required": [{"id": "a", "tol": "x"}]}, r"required\[0\]: unknown key 'tol'; did you mean 'tool'"),
        ({"required": [{"tool": "x"}]}, r"required\[0\]: the key 'id' is missing"),
        ({"required": ["a", "a"]}, "required: the id 'a' is repeated"),
        ({"optional": ["a"]}, "optional: the id 'a' is repeated"),
        ({"required": "abc"}, "required: expected `array`.*write a list"),
        ({"required": [True]}, r"required\[0\]: .*write a list of ids"),
        ({"required": ["a", None]}, r"required\[1\]"),
        ({"required": [{"id": "a", "after": "b, c"}]}, "after: .*write a list"),
        ({"required": [{"id": "a", "attributes": {"k": None}}]}, "attributes"),
        ({"version": "2.5"}, "version: .*whole number"),
        *(({"deadline": text}, "is no duration") for text in ("1,5s", "1:30", "2 months", "1.2.3s", "min")),
        ({"required": [""]}, r"required\[0\]"),
        ({"required": []}, "owes nothing"),
        ({"optional": ["b"], "optional_quorum": 2}, "optional_quorum: 2 is above the 1 optional"),
        ({"optional_quorum": True}, "optional_quorum"),
        ({"deadline": 0}, "deadline: must be positive"),
        ({"deadline": -1}, "deadline: must be positive"),
        ({"deadline": 1e30}, "under 70 years"),
        ({"deadline": float("nan")}, "deadline: nan is no duration"),
        ({"deadline": "soon"}, "deadline: 'soon' is no duration; write it like"),
        ({"deadline": True}, "deadline"),
        ({"max_clock_skew": -1}, "max_clock_skew: must be zero or more"),
        ({"version": 0}, "version: .*from 1"),
        ({"name": "{a"}, "name: .*leave out"),
        ({"optional": [str(n) for n in range(100_000)]}, "limit of 100,000"),
        ({"name": "a@2"}, "name: .*leave out '@'"),
        ({"name": "\ud800"}, "surrogate"),
        ({"authority": {"attempt": "x"}}, "authority: .*on a branch"),
        ({"proof": "none"}, "proof: .*verified or status"),
        ({"required": [{"id": "a", "min_calls": 2}]}, "min_calls: counts calls only under `authority: each`"),
        ({"overlap": [{"name": "g"}]}, "has no limit"),
        ({"overlap": [{"name": "g", "members": ["aa"], "min_peak": 1}]}, "'aa' is no branch; did you mean 'a'"),
        ({"overlap": [{"name": "g", "members": ["a", "a"], "min_peak": 1}]}, "member 'a' is repeated"),
        ({"overlap": [{"name": "g", "min_peak": 1}] * 2}, "group name 'g' is repeated"),
        ({"overlap": [{"name": "g", "min_peak": 3, "max_peak": 2}]}, "min_peak is above max_peak"),
        ({"overlap": [{"name": "g", "min_overlap_ratio": 80}]}, "from 0 to 1"),
        ({"overlap": [{"name": "g", "max_group_ms": float("inf")}]}, "finite"),
        ({"overlap": [{"name": str(n), "min_peak": 1} for n in range(10_001)]}, "limit of 10,000"),
        ({"required": [str(n) for n in range(100_001)]}, "limit of 100,000"),
        ({"parent": {}}, "parent: the selector is empty"),
        ({"revision": {"reason": " ", "approved_by": "x"}}, "revision.reason"),
    ],
)
def test_a_bad_manifest_names_the_key_and_the_remedy(keys, message):
    with pytest.raises(ManifestError, match=message):
        manifest("a", **keys)


def test_a_manifest_cannot_be_changed_afterwards():
    branches = ["a"]
    frozen = Manifest(name="job", deadline=1, required=branches)
    branches.append("b")
    with pytest.raises(AttributeError, match="immutable"):
        frozen.name = "other"
    with pytest.raises(AttributeError, match="immutable"):
        del frozen.name
    assert frozen.required == ("a",)
    assert frozen.replace(version=2).label == "job@2"


def test_manifests_that_say_the_same_are_equal():
    one = manifest("a", "b")
    assert one == manifest("b", {"id": "a"}) == pickle.loads(pickle.dumps(one)) == copy.deepcopy(one)
    assert (
        one.digest
        == Manifest.from_json(json.dumps(json.loads(one.to_json()) | {"proof": "verified", "version": 1})).digest
    )
    assert one == Manifest(name="job", deadline=60, required=(id for id in "ab"))
    for keys in ({"proof": "status"}, {"deadline": 1}, {"version": 2}, {"optional": ["c"]}, {"join": {"span": "x"}}):
        assert one != manifest("a", "b", **keys)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("name", "text"), [("m.yaml", GOOD), ("m.json", manifest("a", "b").to_json() + "\n")])
def test_a_file_as_windows_saves_it(tmp_path, name, text, encoding):
    (tmp_path / name).write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert Manifest.load(tmp_path / name) == manifest("a", "b")


def test_a_whole_number_in_json_may_have_a_decimal_point():
    assert Manifest.from_json('{"name": "job", "version": 2.0, "deadline": 60.0, "required": ["a"]}') == manifest(
        "a", version=2
    )


def test_yaml_words_and_dates_are_names(tmp_path):
    (tmp_path / "m.yaml").write_text("name: job\ndeadline: 1\nrequired: [no, on, 2027-01-02]\noptional:\n")
    assert Manifest.load(tmp_path / "m.yaml").required == ("no", "on", "2027-01-02")


def loaded(tmp_path, text):
    (tmp_path / "m.yaml").write_text(text)
    return Manifest.load(tmp_path / "m.yaml")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("proof: Status", "proof: status"),
        ("authority: Last Attempt", "authority: last_attempt"),
        ("authority: FIRST-SUCCESS", "authority: first_success"),
        ('version: "2"', "version: 2"),
        ("version: 2.0", "version: 2"),
        ("version: 02", "version: 2"),
        ("max_clock_skew: 1.50", "max_clock_skew: 1500ms"),
        ("optional_quorum:\nproof:\nversion:\nmax_clock_skew:\nrequested_calls:\noverlap:", ""),
        ("optional: [{id: c, after: , attributes: , min_calls: }]", "optional: [{id: c}]"),
        ("optional: [{id: c, after: a}]", "optional: [{id: c, after: [a]}]"),
        ("optional: [007, 3.10, 12]", "optional: ['007', '3.10', '12']"),
        ("optional: [{id: c, authority: {attempt: 007}}]", "optional: [{id: c, authority: {attempt: '007'}}]"),
        ("forbidden: delete", "forbidden: [delete]"),
        ("requested_calls: Yes", "requested_calls: true"),
        ("overlap: {name: g, min_peak: All}", "overlap: [{name: g, min_peak: all}]"),
        ("overlap: [{name: g, min_overlap_ratio: 57%}]", "overlap: [{name: g, min_overlap_ratio: 0.57}]"),
        ("overlap: [{name: g, min_overlap_ratio: '0.5'}]", "overlap: [{name: g, min_overlap_ratio: 0.5}]"),
        ("overlap: [{name: g, max_group_ms: 2 s}]", "overlap: [{name: g, max_group_ms: 2000}]"),
        ("overlap: [{name: g, max_group_ms: '20'}]", "overlap: [{name: g, max_group_ms: 20}]"),
        (
            "optional: [c]\nquorums: [{name: q, of: c, at_least: '1'}]",
            "optional: [c]\nquorums: [{name: q, of: [c], at_least: 1}]",
        ),
    ],
)
def test_values_as_people_type_them(tmp_path, typed, meant):
    assert loaded(tmp_path, GOOD + typed).digest == loaded(tmp_path, GOOD + meant).digest


@pytest.mark.parametrize(
    ("typed", "fits", "does_not_fit"),
    [
        ("3.10", ["3.10"], ["3.1", 3.1]),
        ("007", ["007"], ["7", 7]),
        ("1234e5", ["1234e5"], [123400000]),
        ("0x1F", ["0x1F"], [31]),
        ("3.0", ["3.0", 3.0, 3], ["30", "3.00"]),
        ("0.5", ["0.5", 0.5], ["0.50"]),
    ],
)
@pytest.mark.parametrize("span", ["s", "s*"])
def test_a_number_in_a_selector_keeps_its_spelling(tmp_path, typed, fits, does_not_fit, span):
    text = f"name: job\ndeadline: 1\nproof: status\nrequired: [{{id: a, span: {span}, attributes: {{v: {typed}}}}}]"
    given = loaded(tmp_path, text)
    for value in fits + does_not_fit:
        parent = raw_span(1, None, "p", 0, 9, {"fanout.manifest": given.to_json()})
        report = check(document(parent, raw_span(2, 1, "s", 1, 2, {"v": value})))
        assert report["status"] == ("pass" if value in fits else "fail"), value


def test_a_number_in_json_keeps_its_spelling_too():
    text = '{"name": "job", "deadline": 1.50, "required": [{"id": "a", "attributes": {"v": %s}}]}'
    assert Manifest.from_json(text % "3.10").digest == Manifest.from_json(text % '"3.10"').digest


def test_a_manifest_keeps_the_digest_that_it_had_in_the_first_release(tmp_path):
    text = """
        name: job
        deadline: 1.50
        required: [{id: a, attributes: {n: 7, x: 0.5, whole: 1.0, on: true}, authority: {attempt: 2}}]
        optional:
        overlap: [{name: g, min_overlap_ratio: 0.50, max_group_ms: 1e3}]
    """
    assert loaded(tmp_path, text).digest == "sha256:e6e6fee63a646d1c17744e2d9dd8d27e858d323afeea562a1e14eb0270778cf7"


BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.yaml", GOOD + "required: [a]\n", "line 4: .*duplicate key.*keep one"),
        ("m.json", '{"name": "a", "name": "b"}', "the key 'name' is repeated"),
        ("m.json", '{"name": "a",}', "not valid JSON.*line 1"),
        ("m.yaml", "name: [a\n", "not valid YAML"),
        ("m.yaml", "", "empty"),
        ("m.yaml", "name:\xa0job\ndeadline: 1\n", "no-break spaces"),
        ("m.yaml", "- a\n", "write a mapping"),
        ("m.yaml", "name: job\nrequired: [a]\n", "the key 'deadline' is missing; write a duration"),
        ("m.yaml", "name: !!python/object/apply:os.getcwd []\n", "not valid YAML"),
        ("m.yaml", "name: caf\xe9\n".encode("latin-1"), "save it as UTF-8"),
        ("m.yaml", "name: a\nrequired:\n" + "  - a\n" * 800_000, "limit of 100,000"),
        ("m.yaml", "name: a\nrequired: [" + "a, " * 800_000 + "]", "limit of 100,000"),
        ("m.yaml", GOOD + "optional_quorom:\n", "did you mean 'optional_quorum'"),
        ("m.yaml", "name: job\ndeadline:\nrequired: [a]\n", "the key 'deadline' is missing"),
        ("m.yaml", GOOD + "optional: 1.50\n", "optional: expected `array`, got `number`"),
        ("m.yaml", GOOD + "optional:\n\t- c\n", "indent with spaces"),
        ("m.yaml", f"```yaml\n{GOOD}```\n", "remove the ``` lines"),
        ("m.yaml", GOOD + "parent: {span: *run}\n", "in quotes"),
        ("m.yaml", BOMB, "aliases expand"),
        ("m.yaml", "a: &a [*a]", "nested deeper"),
        ("m.yaml", "[" * 3000, "nested deeper"),
        ("m.json", "[" * 300_000, "nested deeper"),
        ("m.yaml", "#" * (10 * 2**20 + 1), "10 MiB"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_raises_at_start_up_and_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(ManifestError, match=f"{name}: .*{message}"):
        FanoutProcessor(tmp_path)


def test_a_bad_inline_manifest_is_uncertain_with_the_same_message(app, tmp_path):
    text = '{"name": "job", "deadline": 1, "requierd": ["a"]}'
    (tmp_path / "m.json").write_text(text)
    with pytest.raises(ManifestError) as raised:
        Manifest.load(tmp_path / "m.json")
    with app.parent(text):
        pass
    assert app.last == ("uncertain", "manifest_invalid")
    assert app.verdicts[0].summary.partition(": ")[2] == str(raised.value).partition("m.json: ")[2]


def test_a_missing_path_and_an_empty_folder_raise(tmp_path):
    with pytest.raises(ManifestError, match="cannot be read"):
        FanoutProcessor(tmp_path / "absent")
    with pytest.raises(ManifestError, match="holds no"):
        FanoutProcessor(tmp_path)


def test_two_different_manifests_cannot_share_a_name_and_version():
    FanoutProcessor([manifest("a"), manifest("a")])
    with pytest.raises(ManifestError, match="job@1 is also in"):
        FanoutProcessor([manifest("a"), manifest("b")])


@pytest.mark.parametrize(
    ("reference", "label"), [("job", "job@10"), ("job@2", "job@2"), ("job@3", None), ("m.yaml", None)]
)
def test_a_name_means_the_highest_version_and_never_a_path(make_app, tmp_path, monkeypatch, reference, label):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.yaml").write_text(GOOD)
    app = make_app([manifest("a", version=10), manifest("a", version=2)])
    with app.parent(reference):
        finish("a")
    assert (app.verdicts[0].manifest, app.verdicts[0].state) == (label, "complete" if label else "uncertain")


def test_the_environment_names_the_manifests(make_app, monkeypatch):
    monkeypatch.setenv("OTEL_FANOUT_MANIFESTS", str(EXAMPLES))
    app = make_app()
    with app.parent("research"):
        pass
    assert app.verdicts[0].manifest == "research@1"


def test_the_schema_file_is_current_and_takes_the_examples():
    schema = json.loads((EXAMPLES / "manifest.schema.json").read_text())
    assert schema["$defs"].keys() == json_schema()["$defs"].keys(), "run `make schema`"
    for name, model in json_schema()["$defs"].items():
        assert schema["$defs"][name]["properties"].keys() == model["properties"].keys(), "run `make schema`"
    examples = [YAML(typ="safe").load(file) for file in EXAMPLES.glob("*.yaml")]
    assert len(examples) >= 5
    for example in examples:
        jsonschema.validate(example, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(examples[0] | {"requierd": []}, schema)


def test_a_manifest_of_version_0_2_keeps_its_digest():
    branches = [
        {"id": "a", "tool": "x*", "key": "args.k", "items": "one", "after": "b", "when": "b", "expect": "result.ok"},
        {"id": "b", "span": 7, "authority": "each", "min_calls": "2"},
    ]
    keys = {"name": "m", "version": "2", "deadline": "90s", "parent": {"agent": "lead"}, "forbidden": "rm"}
    given = Manifest.from_data(keys | {"required": branches, "overlap": [{"name": "g", "min_peak": "all"}]})
    assert given.digest == "sha256:6d303944be7be55fdafce50fa33a94f87acf777fa9fdbdeca137591f130fe67c"
