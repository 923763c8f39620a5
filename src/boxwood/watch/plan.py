"""Checking a site against its models, camera files and receivers, and loading them."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from boxwood.errors import UsageError
from boxwood.geometry.camera import Camera
from boxwood.geometry.camera_file import read_camera
from boxwood.io.files import check_writable, expand_home
from boxwood.io.video.sources import Source, is_camera_or_stream, source_of
from boxwood.models.anomaly_detector import AnomalyDetector
from boxwood.models.detector import Detector
from boxwood.models.model import Model
from boxwood.models.queries import parse_queries
from boxwood.models.settings import (
    SettingNameError,
    apply_changes,
    check_setting_names,
    settings_as_dict,
)
from boxwood.models.source import DEFAULT_MODEL, ZERO_SHOT_MODEL, ModelSource
from boxwood.structures.roi import RegionOfInterest
from boxwood.tasks.loading import load_model
from boxwood.tracking.regions import Regions
from boxwood.tracking.settings import TrackerSettings
from boxwood.watch.database import FILE_NAME
from boxwood.watch.delivery import receiver_key
from boxwood.watch.layout import Layout
from boxwood.watch.mistakes import Mistakes, suggest
from boxwood.watch.receivers import Receiver, make_receiver
from boxwood.watch.rules import OF_CAMERA, USAGE, missing_place
from boxwood.watch.site import CameraSpec, Key, ReceiverSpec, RuleSpec, Site, When
from boxwood.watch.store import read_state

MAX_NAME = 200  # characters

_TRACKER_SETTINGS = list(settings_as_dict(TrackerSettings()))


@dataclass(frozen=True, slots=True, eq=False)
class CameraPlan:
    """All that one camera needs to run."""

    name: str
    spec: CameraSpec
    source: Source
    model: Model
    classes: list[str] | None  # as the model spells them
    tracker: TrackerSettings
    ground: Camera | None
    layout: Layout
    rules: dict[str, RuleSpec]


@dataclass(frozen=True, slots=True, eq=False)
class SitePlan:
    """A site without mistakes."""

    cameras: list[CameraPlan]
    receivers: dict[str, tuple[ReceiverSpec, Receiver]]  # by `receiver_key`


def plan_site(site: Site) -> SitePlan:
    """Load what a site names, or raise a `UsageError` with every mistake.

    Nothing is connected or written, so the site may be running.
    """
    planner = _Planner(site, read_state(site.data))
    plan = planner.plan()
    planner.mistakes.raise_any()
    return plan


def describe_plan(site: Site, plan: SitePlan) -> str:
    """What was understood of a site file, with a line for each camera and each receiver."""
    lines = [f"{site.path}: has no mistakes. Data: {site.data}. Time zone: {site.timezone}."]
    for camera in plan.cameras:
        regions = camera.layout.regions()
        parts = [camera.source.name, f"model {camera.model.name}", *(camera.classes or ())]
        parts += [f"line {line.name}" for line in regions.lines]
        parts += [f"zone {zone.name}" for zone in regions.zones]
        parts += [f"rule {name}" for name in camera.rules]
        lines.append(f"Camera {camera.name}: {', '.join(parts)}")
    lines += [f"Receiver: {receiver.name}" for _, receiver in plan.receivers.values()]
    return site.environment.hide("\n".join(lines))


class _Planner:
    """A part with a mistake is left out, along with the checks that depend on it."""

    def __init__(self, site: Site, state: Mapping[str, Any]) -> None:
        self.mistakes = Mistakes(site.path, site.lines, site.environment)
        self._site, self._state, self._folder = site, state, site.path.parent
        self._models: dict[str, Model] = {}  # shared by the cameras that name the same one

    def plan(self) -> SitePlan:
        spec = self._site.spec
        with self.mistakes.at("data"):
            check_writable(self._site.data / FILE_NAME)
        for name, rule in spec.rules.items():
            self._check_rule_keys(("rules", name), rule)
        planned = [self._camera(name, camera) for name, camera in spec.cameras.items()]
        cameras = [camera for camera in planned if camera]
        if len(cameras) == len(planned):
            for name, rule in spec.rules.items():
                if not any(name in camera.rules for camera in cameras):
                    self._fit_rule(("rules", name), rule, cameras[0], self.mistakes)
        return SitePlan(cameras, self._receivers())

    def _receivers(self) -> dict[str, tuple[ReceiverSpec, Receiver]]:
        receivers: dict[str, tuple[ReceiverSpec, Receiver]] = {}
        for index, spec in enumerate(self._site.spec.send):
            with self.mistakes.at("send", index):
                receiver = make_receiver(spec, self._folder)
                if (key := receiver_key(spec)) in receivers:
                    raise UsageError("is given twice. Remove one.")
                if any(receiver.name == other.name for _, other in receivers.values()):
                    receiver.name += f" ({index + 1})"
                receivers[key] = spec, receiver
        return receivers

    def _camera(self, name: str, spec: CameraSpec) -> CameraPlan | None:
        key, at = ("cameras", name), self.mistakes.at
        source = model = tracker = ground = classes = None
        for part in [key, *((*key, "rules", rule) for rule in spec.rules)]:
            with at(*part):
                check_name(part[-1])
        for rule_name, rule in spec.rules.items():
            self._check_rule_keys((*key, "rules", rule_name), rule)
        with at(*key, "source"):
            source = self._source(spec)
        with at(*key, "set"):
            changes = {name: spec.set[name] for name in _TRACKER_SETTINGS if name in spec.set}
            tracker = apply_changes(TrackerSettings(), changes)
        with at(*key, "camera"):
            if spec.camera:
                ground = read_camera(self._folder / expand_home(spec.camera))
                ground.require_ground()
        has_good_shapes = self._check_shapes(key, spec)
        with at(*key, "model"):
            model = self._model(key, spec)
        if model:
            self._check_task(key, spec, model)
            with at(*key, "classes"):
                classes = _spelled(spec.classes, model)
        if not (source and model and tracker and has_good_shapes):
            return None
        layout = Layout(name, spec, self._state)
        plan = CameraPlan(name, spec, source, model, classes, tracker, ground, layout, {})
        ignored = Mistakes(self._site.path, {}, self._site.environment)
        for rules, parent, mistakes in [
            (self._site.spec.rules, (), ignored),
            (spec.rules, key, self.mistakes),
        ]:
            for rule_name, rule in rules.items():
                if fitted := self._fit_rule((*parent, "rules", rule_name), rule, plan, mistakes):
                    plan.rules[rule_name] = fitted
        return plan

    def _source(self, spec: CameraSpec) -> Source:
        given = spec.source.value
        if is_camera_or_stream(given):
            source = source_of(given)
            return replace(source, name=str(spec.source)) if source.is_stream else source
        path = self._folder / expand_home(given)
        if not path.is_file():
            raise UsageError(
                f"{spec.source} is not a file. Give a video, camera:0, or a URL such as "
                "rtsp://HOST/PATH. A path starts from the site file's folder."
            )
        return replace(source_of(path), name=str(spec.source))

    def _model(self, key: Key, spec: CameraSpec) -> Model | None:
        """Each runs on one thread, since the cores are shared among cameras."""
        given: str | Path = spec.model or (ZERO_SHOT_MODEL if spec.find else DEFAULT_MODEL)
        source = ModelSource(given)
        if not source.repository and source.path == Path(given):  # not a built-in name
            given = self._folder / expand_home(str(given))
        changes = {name: one for name, one in spec.set.items() if name not in _TRACKER_SETTINGS}
        queries = parse_queries(spec.find) if spec.find else ()
        source = ModelSource(given, changes, None, queries)
        try:
            if repr(source) not in self._models:
                self._models[repr(source)] = load_model(source, threads=1)
        except SettingNameError as error:
            with self.mistakes.at(*key, "set"):
                check_setting_names(changes, [*_TRACKER_SETTINGS, *error.choices], error.fixed)
        return self._models.get(repr(source))

    def _check_shapes(self, key: Key, spec: CameraSpec) -> bool:
        before = len(self.mistakes)
        for kind, shapes in ("lines", spec.lines), ("zones", spec.zones):
            for name, points in shapes.items():
                with self.mistakes.at(*key, kind, name):
                    check_name(name)
                    Regions.parse(**{kind: {name: points}}).check(None)
        with self.mistakes.at(*key, "regions"):
            RegionOfInterest.parse(regions=spec.regions)
        with self.mistakes.at(*key, "ignore"):
            RegionOfInterest.parse(ignore=spec.ignore)
        return len(self.mistakes) == before

    def _check_task(self, key: Key, spec: CameraSpec, model: Model) -> None:
        if isinstance(model, Detector):
            return
        if model.card.task == "multi-label":
            cause = f"{model.name} gives a frame several classes, and a camera follows one verdict."
            self.mistakes.add((*key, "model"), f"{cause} Use a single-label classifier.")
        if model.card.task == "segment":
            cause = f"{model.name} gives each pixel a class, which no rule can follow."
            self.mistakes.add((*key, "model"), f"{cause} Use `boxwood segment` on the stream.")
        names = ["classes", "lines", "zones", "camera"]
        if not isinstance(model, AnomalyDetector):
            names += ["regions", "ignore"]
        for name in names:
            if getattr(spec, name):
                cause = f"{model.name} gives a verdict on the frame, and no boxes. Remove this."
                self.mistakes.add((*key, name), cause)

    def _check_rule_keys(self, key: Key, rule: RuleSpec) -> None:
        usage = USAGE[rule.when]
        allowed = ", ".join([*usage.needed, *usage.optional, "cooldown"])
        for field in fields(rule):
            name, is_given = field.name, getattr(rule, field.name) is not None
            if name in usage.needed and not is_given:
                self.mistakes.add((*key, name), f"is missing, and a {rule.when} rule needs it.")
            elif is_given and name not in ("when", "cooldown", *usage.needed, *usage.optional):
                cause = f"is not a key of a {rule.when} rule. Choose from: {allowed}."
                self.mistakes.add((*key, name), cause)

    def _fit_rule(
        self, key: Key, rule: RuleSpec, plan: CameraPlan, mistakes: Mistakes
    ) -> RuleSpec | None:
        """The rule with the model's spelling of its classes, if the camera has what it needs."""
        if rule.when in OF_CAMERA:
            return rule
        if not isinstance(plan.model, Detector):
            mistakes.add(key, f"needs tracks, and the model of {plan.name} is no detector.")
        elif missing := missing_place(rule, plan.layout.regions()):
            kind, names = missing
            place = getattr(rule, kind)
            mistakes.add(
                (*key, kind), f"{plan.name} has no {kind} {place}. {suggest(place, names)}"
            )
        elif rule.when is When.SPEED and not plan.spec.camera:
            mistakes.add(
                key, f"needs speeds. Give {plan.name} a `camera` file with a ground plane."
            )
        else:
            with mistakes.at(*key, "classes"):
                classes = _spelled(rule.classes, plan.model)
                if untracked := set(classes or ()) - set(plan.classes or _tracked(plan.model)):
                    names = sorted(untracked)
                    raise UsageError(
                        f"{plan.name} does not track {', '.join(names)}. Add it there."
                    )
                return replace(rule, classes=classes)
        return None


def check_name(name: str) -> None:
    """Refuse a name that is too long for a topic, or that cannot be stored."""
    if len(name) > MAX_NAME or name != name.encode(errors="replace").decode():
        raise UsageError(f"A name must be text of at most {MAX_NAME} characters. Shorten it.")


def _tracked(model: Model) -> list[str]:
    return model.default_classes() if isinstance(model, Detector) else list(model.classes)


def _spelled(classes: list[str] | None, model: Model) -> list[str] | None:
    if classes is None or not isinstance(model, Detector):
        return None
    return [model.classes[label] for label in model.labels_of(classes)]
