"""A site file's values, and the message for each mistake."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sites import DISC_MODEL

import boxwood
from boxwood.errors import BoxwoodError
from boxwood.watch.plan import plan_site
from boxwood.watch.site_file import read_site

ANOMALY_MODEL = Path(DISC_MODEL).parents[1] / "v2" / "patchcore.boxwood"
DOOR = f"""cameras:
  door:
    source: rtsp://127.0.0.1:1/door
    model: '{DISC_MODEL}'
    lines: {{entrance: [80, 0, 80, 96]}}
    zones: {{queue: [9, 4, 50, 4, 50, 90]}}
"""


@pytest.fixture
def write(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "site.yaml").write_text(text, encoding)
        return tmp_path / "site.yaml"

    return write


def mistakes(path):
    with pytest.raises(BoxwoodError) as error:
        boxwood.check_site(path)
    return str(error.value).replace(str(path), "")


@pytest.mark.parametrize(
    ("added", "expected"),
    [
        (
            "    clases: [disc]",
            ":7: cameras.door.clases: is not a known key. Did you mean classes?",
        ),
        ("sned: []", ":7: sned: is not a known key. Did you mean send?"),
        ("    classes: [dog]", "cameras.door.classes: acf.boxwood does not know dog"),
        ("    threshold: 50", "cameras.door.threshold: 50 is not allowed. Expected a number <= 1"),
        ("    threshold: nan", "cameras.door.threshold: nan is not allowed"),
        ("    every: 1.5", "Expected a whole number"),
        ("    loop: maybe", "cameras.door.loop: must be true or false"),
        ("    source: x.mp4", ":7: cameras.door.source: is given twice"),
        (
            "    set: {max_gab: 1}",
            "cameras.door.set: max_gab is not a setting. Did you mean max_gap?",
        ),
        ("    set: {max_gap: -1}", "cameras.door.set: max_gap=-1 is not allowed"),
        ("    camera: none.yml", "cameras.door.camera: "),
        ("    ignore: [1, 2, 3]", "cameras.door.ignore: "),
        ("  yard: {sorce: a.mp4}", "cameras.yard.sorce: is not a known key. Did you mean source?"),
        ("  yard: {loop: yes}", "cameras.yard.source: is missing"),
        ("  yard: rtsp://127.0.0.1:1/a", "cameras.yard: must be keys with values"),
        ("  yard: {source: a.mp4}", "cameras.yard.source: a.mp4 is not a file"),
        ("  yard: {source: 'ftp://127.0.0.1/a'}", "must start with one of rtsp"),
        ("  yard: {source: '${UNSET_1}'}", "source: the environment has no value for UNSET_1"),
        ("  yard: {source: 'camera:0', model: a.boxwood}", "there is no such model file"),
        ("  yard: {source: 'camera:0', lines: {a: [1, 2]}}", "yard.lines.a: Line a needs exactly"),
        (
            f"  belt: {{source: 'camera:0', model: '{ANOMALY_MODEL}', lines: {{a: [1, 2, 3, 4]}}}}",
            "cameras.belt.lines: patchcore.boxwood gives a verdict",
        ),
        ("keep: {days: 30 days}", "keep.days: 30 days is not a number"),
        ("snapshots: blurred", "snapshots: blurred is not known. Did you mean blur?"),
        (
            "timezone: Europe/Berln",
            "timezone: Europe/Berln is not a time zone. Did you mean Europe/",
        ),
        ("rules: {a: {when: stays}}", "rules.a.when: stays is not known. Did you mean stay?"),
        ("rules: {a: {when: stay, zone: queue}}", "rules.a.seconds: is missing"),
        ("rules: {a: {when: lost, over: 1}}", "rules.a.over: is not a key of a lost rule"),
        ("rules: {a: {when: entry, zone: queu}}", "door has no zone queu. Did you mean queue?"),
        ("    rules: {a: {when: speed, over: 1}}", "cameras.door.rules.a: needs speeds"),
        ("send: [{webhook: 127.0.0.1/a}]", "send.1: must be a URL that starts with http://"),
        ("send: [{mqtt: 'mqtt://127.0.0.1', topic: a/#}]", "send.1: its topic must be text"),
        ("send: [{topic: a}]", "send.1: needs either `webhook` or `mqtt`"),
        ("send: [{mqtt: 'mqtt://127.0.0.1', only: rules}]", "Did you mean rule?"),
        ("\tdata: here", ":7: is not valid YAML"),
    ],
)
def test_a_mistake_is_named_with_its_line_and_key(write, added, expected):
    found = mistakes(write(DOOR + added))
    assert expected in found
    assert "\n" not in found


def test_all_mistakes_are_named_at_once(write, run):
    output = run("watch", write(f"{DOOR}    evry: 2\nnam: Shop"), "--check", status=2).output
    assert ":7: cameras.door.evry" in output
    assert ":8: nam" in output


def test_a_check_describes_the_site_and_writes_nothing(write, run, tmp_path):
    output = run("watch", write(DOOR), "--check").output
    assert "door: rtsp://127.0.0.1:1/door, model acf.boxwood, line entrance, zone queue" in output
    assert [path.name for path in tmp_path.iterdir()] == ["site.yaml"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_values_are_read_as_people_type_them(write, encoding, tmp_path):
    text = """snapshots:\N{NO-BREAK SPACE}off
cameras:
  no: &shared
    source: 0
    classes: disc, bar
    lines: {007: "80,0,80,96", Tür: [[1, 2], [3, 4.5]]}
    zones:
    ignore: [0, 0, 10, 10]
    regions: [[[0, 0], [9, 9]], [1, 1, 5, 5]]
  1.10:
    <<: *shared
    source: camera:1
"""
    site = read_site(write(text, encoding))
    first, second = site.spec.cameras["no"], site.spec.cameras["1.10"]
    assert (site.spec.snapshots, site.data) == ("off", tmp_path / "site-data")
    assert (first.source.value, second.source.value) == ("0", "camera:1")
    assert second.lines == {"007": [80, 0, 80, 96], "Tür": [1, 2, 3, 4.5]}
    assert (second.classes, second.zones) == (["disc", "bar"], {})
    assert (first.ignore, first.regions) == ([[0, 0, 10, 10]], [[0, 0, 9, 9], [1, 1, 5, 5]])


def test_cameras_share_a_model_and_get_the_rules_that_fit_them(write):
    yard = f"  yard: {{source: 'camera:0', model: '{DISC_MODEL}'}}\n"
    rules = "rules: {down: {when: lost}, in: {when: entry, zone: queue, classes: DISC}}"
    door, yard = plan_site(read_site(write(DOOR + yard + rules))).cameras
    assert door.model is yard.model
    assert (list(door.rules), list(yard.rules)) == (["down", "in"], ["down"])
    assert door.rules["in"].classes == ["disc"]


def test_a_password_may_hold_any_symbol_and_is_never_shown(write, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter/#@2")
    text = DOOR.replace("//127.0.0.1:1/door", "//me:${SECRET}@127.0.0.1:1/${SECRET}")
    path = write(text + "send: [{webhook: 'http://me:hunter3@127.0.0.1:1/hunter4?hunter5'}]")
    source = read_site(path).spec.cameras["door"].source
    assert source.value == "rtsp://me:hunter%2F%23%402@127.0.0.1:1/hunter/#@2"
    assert "hunter" not in boxwood.check_site(path) + repr(read_site(path))
    assert "hunter" not in mistakes(write(DOOR + "  a: {source:rtsp://me:hunter@127.0.0.1}"))
    for mistake in "    every: ${SECRET}", "  a: {source: 'x://${SECRET}'}", "  a: [b://hunter@c":
        assert "hunter" not in mistakes(write(DOOR + mistake))


def test_aliases_that_blow_up_are_refused(write):
    levels = "".join(f"      l{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20))
    start = "cameras:\n  a:\n    source: b\n    lines:\n      l0: &a0 [1]\n"
    assert "Remove its aliases" in mistakes(write(start + levels))
    assert "Remove its aliases" in mistakes(write(start + "      l1: &loop [*loop]"))


@given(st.integers(0, len(DOOR)), st.integers(0, 12), st.text("{}[]:,-&*!$#'\n a0", max_size=4))
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, start, length, inserted):
    path = tmp_path_factory.getbasetemp() / "damaged.yaml"
    path.write_text(DOOR[:start] + inserted + DOOR[start + length :])
    try:
        message = f"{path}: {read_site(path).spec.cameras}"
    except BoxwoodError as error:
        message = str(error)
    assert message.startswith(str(path))


def test_the_guides_site_file_has_no_mistakes(write, monkeypatch):
    monkeypatch.setenv("DOOR_PASSWORD", "secret")
    guide = (Path(__file__).parents[2] / "docs" / "guides" / "watching.md").read_text("utf-8")
    description = boxwood.check_site(write(guide.split("```yaml")[1].split("```")[0]))
    assert "rule camera-down, rule long-wait" in description
