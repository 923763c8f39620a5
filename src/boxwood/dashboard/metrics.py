"""A site's Prometheus metrics. They are read when they are scraped, and cost nothing between."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.registry import Collector

from boxwood.watch.health import CameraState
from boxwood.watch.supervisor import Supervisor

# Each metric's type, name and description, and the field of the health record that it shows.
_Metrics = tuple[tuple[type[Gauge] | type[Counter], str, str, str], ...]
_SITE: _Metrics = (
    (Gauge, "healthy", "1 if nothing is wrong.", "is_ok"),
    (Gauge, "overloaded", "1 if frames are dropped for lack of cores.", "is_overloaded"),
)
_CAMERA: _Metrics = (
    (Counter, "frames", "Frames that were processed.", "frames"),
    (Counter, "frames_dropped", "Frames that were dropped to keep up.", "dropped"),
    (Counter, "frames_skipped", "Processed frames without motion, so without a model.", "skipped"),
    (Counter, "reconnections", "Connections after the first.", "reconnections"),
)
_RECEIVER: _Metrics = (
    (Gauge, "receiver_up", "1 if the last delivery worked.", "is_ok"),
    (Gauge, "events_waiting", "Stored events that the receiver has yet to get.", "waiting"),
    (Counter, "events_delivered", "Events that the receiver took.", "delivered"),
)
_STORAGE: _Metrics = (
    (Gauge, "storage_up", "1 if the database can be written.", "is_ok"),
    (Gauge, "storage_bytes", "The size of the database.", "bytes"),
    (Gauge, "storage_limit_bytes", "The size that retention keeps it within.", "max_bytes"),
    (Gauge, "events_unsaved", "Events that wait in memory for the disk.", "unsaved"),
)


def site_registry(supervisor: Supervisor) -> CollectorRegistry:
    """The metrics of a site, and those of this process."""
    registry = CollectorRegistry()
    registry.register(_SiteCollector(supervisor))
    ProcessCollector(registry=registry)
    return registry


class _SiteCollector(Collector):
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor

    def collect(self) -> Iterator[Metric]:
        health = self._supervisor.health()
        for record, metrics in (health, _SITE), (health.storage, _STORAGE):
            for kind, name, description, field in metrics:
                yield kind(f"boxwood_{name}", description, getattr(record, field))
        groups = ("camera", health.cameras, _CAMERA), ("receiver", health.receivers, _RECEIVER)
        for label, records, labelled in groups:
            for kind, name, description, field in labelled:
                family = kind(f"boxwood_{name}", description, labels=[label])
                for one in records:
                    family.add_metric([one.name], getattr(one, field))
                yield family
        up = Gauge("boxwood_camera_up", "1 if the camera gives data.", labels=["camera"])
        for camera in health.cameras:
            up.add_metric([camera.name], camera.state is CameraState.OK)
        yield from (up, self._events(), self._occupancy())

    def _events(self) -> Metric:
        labels = ["camera", "kind", "name", "direction", "class"]
        events = Counter("boxwood_events", "Events since the data folder was made.", labels=labels)
        for one in self._supervisor.store.totals():
            events.add_metric(
                [one.camera, one.kind, one.name, one.direction, one.class_name], one.count
            )
        return events

    def _occupancy(self) -> Metric:
        """A camera that is down has no value, since it cannot tell that a zone is empty."""
        inside = Gauge("boxwood_zone_occupancy", "Objects in a zone.", labels=["camera", "zone"])
        for name, camera in self._supervisor.cameras.items():
            view = camera.latest()
            if view and view.result is not None and camera.health().state is CameraState.OK:
                for zone, count in view.result.occupancy.items():
                    inside.add_metric([name, zone], count)
        return inside
