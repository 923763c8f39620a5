"""From the tags that a tool gives whole images to one class for each, or to several."""

from boxwood.data.formats.draft import Draft, Entry, choose_class_field
from boxwood.data.names import clean_class_name
from boxwood.errors import LabelError
from boxwood.runtime.text import abbreviate

_SEVERAL = "--read classes_per_image=several"


def classify_by_tags(draft: Draft) -> None:
    """Turn a draft with tagged images and no shapes into a classification data set."""
    if draft.keys or any(problem.kind == "shape without box" for problem in draft.problems):
        return
    tagged = [entry for entry in draft.entries if entry.tags]
    if not tagged:
        return
    try:
        field = choose_class_field(draft, {field for entry in tagged for field, _ in entry.tags})
    except LabelError as error:
        raise LabelError(f"{tagged[0].file}: {error}") from None
    names = {
        entry: sorted({clean_class_name(name) or name for key, name in entry.tags if key == field})
        for entry in draft.entries
    }
    draft.classes, draft.class_ids, draft.entries = {}, {}, []
    several = sum(len(own) > 1 for own in names.values())
    choice = draft.options.classes_per_image
    if choice == "several" or (choice == "auto" and several > _most_accidents(len(tagged))):
        _add_multi_label(draft, names)
    else:
        _add_single_label(draft, names)


def _most_accidents(images: int) -> float:
    """How many images may have two classes by accident, as from a row that was entered twice."""
    return max(1, min(0.1 * images, 10 + 0.01 * images))


def _add_single_label(draft: Draft, names: dict[Entry, list[str]]) -> None:
    draft.task = "classify"
    for entry, own in names.items():
        if len(own) == 1:
            entry.label = draft.add_class(own[0])
            draft.add_image(entry)
        elif own:
            remedy = f"Keep one or, if an image may have any number of classes, add {_SEVERAL}."
            draft.refuse(entry.file, entry.name, f"has the classes {abbreviate(own)}. {remedy}")
        else:
            remedy = f"If it shows none of the classes, add {_SEVERAL}."
            draft.leave_out(entry.path or entry.file, f"has no class in {entry.file.name}", remedy)


def _add_multi_label(draft: Draft, names: dict[Entry, list[str]]) -> None:
    """An image without a class is a negative, unless its whole split has none, as Kaggle's test."""
    draft.task = "multi-label"
    labelled_splits = {tuple(entry.splits) for entry, own in names.items() if own}
    choice = draft.options.unlabelled
    for entry, own in names.items():
        is_negative = choice == "auto" and tuple(entry.splits) in labelled_splits
        if own or is_negative or choice == "background":
            entry.labels = tuple(sorted(map(draft.add_class, own)))
            draft.add_image(entry)
        else:
            draft.leave_out(entry.path or entry.file, f"has no class in {entry.file.name}")
    if choice == "background":
        listed = {entry.path for entry in names}
        for path in draft.images:
            if path not in listed:
                draft.add_image(Entry(path, path.name, path, labels=()))
