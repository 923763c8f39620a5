"""Classes of whole images, as label files give them: tags, choices, flags or a column."""

from collections.abc import Collection

from boxwood.data.formats.draft import Draft
from boxwood.errors import LabelError
from boxwood.runtime.text import abbreviate

_CLASS_WORDS = ("class", "label", "labels", "category", "choice")


def choose_class_field(draft: Draft, fields: Collection[str]) -> str:
    """Which of a tool's free-form attributes holds the class. Asks where that is in doubt."""
    if asked := draft.options.class_field:
        fitting = [field for field in fields if field.casefold() == asked.casefold()]
    elif len(fields) == 1:
        fitting = [*fields]
    else:
        fitting = [field for field in fields if field.casefold() in _CLASS_WORDS]
    if len(fitting) != 1:
        raise LabelError(
            f"which of {abbreviate(sorted(fields), 20)} is the class? Say with --read class_field=NAME."
        )
    return fitting[0]


def classify_by_tags(draft: Draft) -> None:
    """Make a draft with tagged images and no shapes a set for classification."""
    if draft.keys or any(problem.kind == "shape without box" for problem in draft.problems):
        return
    tagged = [entry for entry in draft.entries if entry.tags]
    if not tagged:
        return
    try:
        field = choose_class_field(draft, {field for entry in tagged for field, _ in entry.tags})
    except LabelError as error:
        raise LabelError(f"{tagged[0].file}: {error}") from None
    draft.task, draft.classes, draft.class_ids = "classify", {}, {}
    entries, draft.entries = draft.entries, []
    for entry in entries:
        names = sorted({name for own, name in entry.tags if own == field})
        if len(names) == 1:
            entry.label = draft.add_class(names[0])
            draft.add_image(entry)
        elif names:
            message = f"has the classes {abbreviate(names)}, and a classifier learns one. Keep one."
            draft.refuse(entry.file, entry.name, message)
        else:
            draft.leave_out(entry.path or entry.file, f"has no class in {entry.file.name}")
