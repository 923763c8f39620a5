"""How the time of `--minutes` is shared. Every fraction of it is set here.

A small margin is set aside once. The rest goes to one training run, or to several in turn where
"auto" or an audit needs them. A method divides its run into phases, and reserves the measured time
of calibration. Time that a phase does not use goes to the later ones.
"""

import math

from boxwood.errors import UsageError


class Share:
    """The most that each piece of work may take, as a fraction of the time left when it starts."""

    MARGIN = 0.05  # of the whole limit; only calibration may use it

    # Runs
    PROBE = 0.3  # of the few-shot method
    TRIAL = 0.35  # of the default method, against that probe

    # An audit of many boxes
    AUDIT_CROPS, AUDIT_TRAINING = 0.35, 0.95

    # Teaching a student
    CHOICE = 0.5  # of "auto" among its candidates, where the winner may have to teach
    LABELLING = 0.35  # by the teacher, with the selection of its images
    SELECTION = 0.3  # reading the selected frames again takes up to as long

    # Phases of a method
    FEATURES = 0.65  # a classifier's pass over its images
    KMEANS = 0.3
    MIXTURES = 0.25
    PATCHCORE_PATCHES, PATCHCORE_SCORING = 0.45, 0.7
    FLOW_PATCHES = 0.35
    PRETRAINING_CLIPS, PRETRAINING = 0.3, 0.6  # both from the same start
    DETR_ENCODING, DETR_ENCODING_TO_TUNE, DETR_VALIDATION = 0.85, 0.4, 0.2
    OWL_VIT_ENCODING = 0.6
    RCNN_TUNING, RCNN_MINING = 0.6, 0.8
    POSITIVES, FIRST_POSITIVES = 0.2, 0.4  # the second, while a window still has none
    STAGE_MINING, STAGE_FITTING = 0.35, 0.75
    CASCADE, CASCADE_MINING = 0.7, 0.5

    # Reserves for calibration, however long it is measured to take
    NETWORK_RESERVE, SLIDING_RESERVE, DETR_RESERVE = 0.5, 0.4, 0.3

    # Calibration, on validation images and then on training images of the classes that they lack
    VALIDATION, ABSENT_CLASSES = 0.8, 0.5

    @staticmethod
    def bootstrap_stage(remaining: int) -> float:
        """For the first of the `remaining` stages. Each gets 1.5 times as long as the last."""
        return 1 / sum(1.5**stage for stage in range(remaining))

    @staticmethod
    def cascade_stage(remaining: int) -> float:
        """Twice an equal share, since most cascades are complete before their last stage."""
        return min(2 / remaining, 1)


def limit_seconds(minutes: float | None) -> float:
    """A user's `minutes` in seconds; infinite for None. A bad number is refused."""
    if minutes is None:
        return math.inf
    if not 0 < minutes < math.inf:
        raise UsageError(f"minutes must be a number above 0; got {minutes}.")
    return 60 * minutes
