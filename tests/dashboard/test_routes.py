import csv
import json

import pytest

DAY = {"first": "2025-10-26", "last": "2025-10-26"}


def test_only_the_page_and_the_status_need_no_token(site):
    assert site.get("/").status == site.get("/static/page.css").status == 200
    assert site.get("/health")[:2] == (200, {"status": "degraded"})
    for path in "site", "frame", "counts", "counts.csv", "events", "snapshot":
        assert site.get(f"/api/{path}").status == 401
    assert site.get("/metrics").status == site.request("PUT", "/api/shapes", "{}").status == 401


def test_hours_follow_the_time_zone_and_downtime_is_not_zero(site):
    periods = site.api("counts", **DAY).body["periods"]
    assert len(periods) == 25
    assert [(one["start"][11:], one["watched"], one["counts"]) for one in periods[:6]] == [
        ("00:00:00+02:00", 0, None),
        ("01:00:00+02:00", 3600, [0, 0]),
        ("02:00:00+02:00", 3600, [1, 0]),
        ("02:00:00+01:00", 3600, [2, 0]),
        ("03:00:00+01:00", 1800, [0, 0]),
        ("04:00:00+01:00", 0, None),
    ]
    (day,) = site.api("counts", **DAY, period="day").body["periods"]
    assert (day["elapsed"], day["counts"]) == (25 * 3600, [3, 0])


def test_the_csv_file_keeps_names_as_text_and_downtime_empty(site):
    rows = list(csv.DictReader(site.api("counts.csv", **DAY).body.splitlines()))
    assert {row["camera"] for row in rows} == {f"'{site.camera}"}
    forward = [row["count"] for row in rows if row["direction"] == "forward"]
    assert forward == ["", "0", "1", "2", "0", *[""] * 20]


def test_prometheus_reads_the_metrics(site):
    from prometheus_client.parser import text_string_to_metric_families

    families = text_string_to_metric_families(site.get("/metrics", site.login).body)
    values = {
        (one.name, one.labels.get("camera"), one.labels.get("direction")): one.value
        for family in families
        for one in family.samples
    }
    assert values["boxwood_camera_up", site.camera, None] == 1
    assert values["boxwood_camera_up", "yard", None] == values["boxwood_healthy", None, None] == 0
    assert values["boxwood_events_total", site.camera, "forward"] >= 3
    assert values["boxwood_frames_total", site.camera, None] > 0


@pytest.mark.parametrize(
    ("path", "query", "status", "message"),
    [
        ("frame", {"camera": "roof"}, 404, "no camera called roof"),
        ("counts", DAY | {"last": "2025-10-25"}, 400, "1 to 400 days"),
        ("counts", DAY | {"first": "0001-01-01"}, 400, "in the years"),
        ("counts", DAY | {"first": "today"}, 400, "first is not valid"),
        ("events", {"before": 2**64}, 400, "before is not valid"),
        ("snapshot", {"event": "x"}, 404, "no snapshot"),
        ("shapes", {"body": "{"}, 400, "must be JSON"),
        (
            "shapes",
            {"body": json.dumps({"lines": {"a": [[1, 1]]}, "zones": {}})},
            400,
            "two points",
        ),
    ],
)
def test_refusals_name_their_cause(site, path, query, status, message):
    answer = site.api(path, **query)
    assert answer.status == status
    assert message in answer.body["error"]
    assert list(site.shapes()) == ["gate"]
