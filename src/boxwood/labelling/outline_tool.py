"""Click to outline, in a studio project."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from boxwood.data.project.records import BoxKind, Origin
from boxwood.labelling.outlining import MAX_QUEUED, Outliner, Status
from boxwood.labelling.project import Project
from boxwood.models.segmenter import Click as Click
from boxwood.models.segmenter import MaskProposal
from boxwood.models.segmenter import Prompt as Prompt
from boxwood.structures.detections import Boxes

_KNOWN_IMAGES = 20  # labelled images whose boxes give the expected object size


class _ImageVersion(NamedTuple):
    """What an embedding is cached under, so that a replaced file is encoded again."""

    id: int
    modified_ns: int | None


class OutlineTool:
    """Outlines objects in a project's images. It saves nothing, and closes with the project."""

    def __init__(self, project: Project) -> None:
        self._store = project.store
        self._outliner: Outliner[_ImageVersion] = Outliner(lambda image: project.read(image.id))
        project.on_close.append(self._outliner.close)

    def status(self, image_id: int | None = None) -> Status:
        """An image's status or, if no image is given, the model's."""
        if image_id is None:
            return self._outliner.status()
        return self._outliner.poll(self._version(image_id))

    def prepare(self, image_ids: Sequence[int]) -> Status:
        """Encode the first few of these images next. The status is that of the first."""
        images = [self._version(image_id) for image_id in image_ids[:MAX_QUEUED]]
        self._outliner.prepare(images)
        return self._outliner.status(images[0] if images else None)

    def outline(
        self, image_id: int, prompt: Prompt, label: str | None = None
    ) -> tuple[Status, list[dict[str, Any]]]:
        """Outlines of an object of the class `label`, best first; none until the image is ready."""
        image, known_boxes = self._version(image_id), self._known_boxes(image_id, label)
        status, candidates = self._outliner.outline(image, prompt, known_boxes)
        return status, [_describe(candidate) for candidate in candidates]

    def _version(self, image_id: int) -> _ImageVersion:
        path = self._store.path(image_id)
        try:
            return _ImageVersion(image_id, path.stat().st_mtime_ns)
        except OSError:  # reading it will say why
            return _ImageVersion(image_id, None)

    def _known_boxes(self, image_id: int, label: str | None) -> Boxes:
        """(N, 4) the objects of a class, or of any, in this image and in some labelled ones."""
        class_id = next((each.id for each in self._store.classes() if each.name == label), None)
        labelled = self._store.images("labelled", class_id, limit=_KNOWN_IMAGES, outlines=False)
        others = [image for image in labelled if image.id != image_id]
        boxes = [
            box.box
            for image in (self._store.image(image_id), *others)
            for box in image.boxes
            if box.kind is BoxKind.OBJECT
            and box.origin is not Origin.PROPOSED
            and class_id in (None, box.class_id)
        ]
        return np.array(boxes, float).reshape(-1, 4)


def _describe(candidate: MaskProposal) -> dict[str, Any]:
    return {
        "box": candidate.box.round(2).tolist(),
        "polygons": [ring.round(2).ravel().tolist() for ring in candidate.polygons],
        "score": round(candidate.score, 3),
    }
