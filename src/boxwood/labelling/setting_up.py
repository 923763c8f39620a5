"""Choosing a project's task and classes, and asking whether those that were read are right."""

from collections.abc import Iterable

from boxwood.data.dataset import Dataset, TaskName
from boxwood.data.names import clean_class_name
from boxwood.errors import UsageError
from boxwood.labelling.store import Store, as_text

_ORIGIN_KEY = "unconfirmed_origin"


def ask_about_classes(store: Store, data: Dataset) -> None:
    """Have the page ask about whole-image classes: a folder may be a day, and a table a log."""
    tables = [file.name for file in data.label_files if file.suffix.lower() != ".zip"]
    is_from_folders = data.format == "folders" or not tables
    store.set_value(_ORIGIN_KEY, "the folders' names" if is_from_folders else as_text(tables[0]))


def unconfirmed_origin(store: Store) -> str | None:
    """Where the classes were read from, until the user has confirmed, replaced or used them."""
    origin: str | None = store.get_value(_ORIGIN_KEY)
    return origin if origin and not store.has_work() else None


def confirm_classes(store: Store) -> None:
    """Keep the classes that were read."""
    store.set_value(_ORIGIN_KEY, None)


def set_up(store: Store, task: TaskName, names: Iterable[str]) -> None:
    """Start afresh with this task and these classes, or change nothing.

    Names that differ only in case are one class, with the first spelling.
    """
    wanted: dict[str, str] = {}
    for name in filter(None, map(clean_class_name, names)):
        wanted.setdefault(name.casefold(), name)
    if len(wanted) < (2 if task == "classify" else 1):
        least = "two different classes" if task == "classify" else "one class"
        raise UsageError(f"Name at least {least}, with commas between.")
    with store.writing():
        store.restart(task)
        for one in store.classes():
            store.delete_class(one.id)
        for name in wanted.values():
            store.add_class(name)
        confirm_classes(store)
        store.set_value("notes", [])  # they were about the labels that have gone
