"""Scores as text."""

from collections.abc import Mapping
from typing import Any

from boxwood.cli.terminal import say, say_table


def say_scores(
    scores: Mapping[str, Any], where: str, thresholds: Mapping[str, float] | None = None
) -> None:
    """Print `Scores.as_dict()`: a row a class, the means, and the notes."""
    (_say_classification if "accuracy" in scores else _say_detection)(scores, where, thresholds)
    for note in scores["notes"]:
        say(f"Note: {note}")


def _say_classification(scores: Mapping[str, Any], where: str, _: object) -> None:
    say(
        f"Balanced accuracy {scores['balanced_accuracy']:.3f} and accuracy "
        f"{scores['accuracy']:.3f} on {scores['images']} {where}"
    )
    rows = [
        [name, row["images"], row["right"], recall, row["false_positives"], row["false_negatives"]]
        for name, row in scores["classes"].items()
        for recall in ["-" if row["recall"] is None else f"{row['recall']:.3f}"]
    ]
    say_table(["class", "pictures", "right", "recall", "false positives", "false negatives"], rows)


def _say_detection(
    scores: Mapping[str, Any], where: str, thresholds: Mapping[str, float] | None
) -> None:
    titles = {
        "ap": "AP",
        "ap50": "AP50",
        "ap75": "AP75",
        "mask_ap": "mask AP",
        "ap_at_iou": f"AP at IoU {scores['iou']:g}",
        "log_average_miss_rate": "log-average miss rate",
    }
    shown = [key for key in titles if key in scores]

    def figures(row: Mapping[str, Any]) -> list[str]:
        return ["-" if row[key] is None else f"{row[key]:.3f}" for key in shown]

    classes = scores["classes"]
    header = ["class", "objects", *(titles[key] for key in shown)]
    rows = [[name, row["objects"], *figures(row)] for name, row in classes.items()]
    if thresholds:
        header.append("threshold")
        rows = [[*row, f"{thresholds[row[0]]:.2f}"] for row in rows]
    if len(rows) > 1:
        mean = ["all", sum(row["objects"] for row in classes.values()), *figures(scores)]
        rows.append(mean + [""] * bool(thresholds))
    say(f"{scores['protocol'].upper()} scores on {scores['images']} {where}")
    say_table(header, rows)
