"""The table of tasks. A task is one file and one row here; no other layer asks which it has."""

from boxwood.data.dataset import TaskName
from boxwood.tasks.actions import ActionTask
from boxwood.tasks.anomaly import AnomalyTask
from boxwood.tasks.base import Task
from boxwood.tasks.classification import ClassificationTask
from boxwood.tasks.detection import DetectionTask
from boxwood.tasks.multi_label import MultiLabelTask
from boxwood.tasks.segmentation import SegmentationTask

TASKS: dict[TaskName, Task] = {
    "detect": DetectionTask(),
    "classify": ClassificationTask(),
    "multi-label": MultiLabelTask(),
    "inspect": AnomalyTask(),
    "actions": ActionTask(),
    "segment": SegmentationTask(),
}
