"""Seeded random edits, merges and restarts in two tabs, against a simple model of the project.

BOXWOOD_WALKS=20 takes more seeds.
"""

import os
import random
import re
from collections import Counter
from dataclasses import dataclass, field

import pytest
from studio_browser import address_of, class_ids, expect, image_named
from studios import RestartableStudio

STEPS = 30
CELL = 50  # pixels. Each box has a cell of its own, so that a drag never moves another.
CELLS = [(x, y) for x in range(0, 400, CELL) for y in range(0, 300, CELL)]


@dataclass
class ModelImage:
    boxes: dict = field(default_factory=dict)  # the class's name, by cell
    is_done: bool = False
    finished_for: set = field(default_factory=set)


class Walk:
    """Each action is done in a tab, and to the model."""

    def __init__(self, seed, studio, tabs):
        self.random, self.studio, self.tabs = random.Random(seed), studio, tabs
        self.images = {f"{name}.png": ModelImage() for name in "abc"}
        self.classes, self.added = ["cat", "dog"], 0

    def image_in(self, tab):
        return self.images[tab("#image-name").text_content()]

    def drag_new_box(self, tab):
        cell = self.random.choice([cell for cell in CELLS if cell not in self.image_in(tab).boxes])
        name = self.random.choice(self.classes)
        tab.press("Escape", str(self.classes.index(name) + 1))
        tab.drag(cell[0] + 10, cell[1] + 10, cell[0] + 40, cell[1] + 40)
        return cell, name

    def draw(self, tab):
        cell, name = self.drag_new_box(tab)
        self.image_in(tab).boxes[cell] = name

    def draw_and_undo(self, tab):
        self.drag_new_box(tab)
        tab.press("Control+z")

    def delete(self, tab):
        if boxes := self.image_in(tab).boxes:
            x, y = self.random.choice(sorted(boxes))
            del boxes[x, y]
            tab.press("Escape")
            tab.click(x + 25, y + 25)
            tab.press("Delete")

    def finish(self, tab):
        image = self.image_in(tab)
        image.is_done, image.finished_for = True, set(self.classes)
        tab.press("Enter" if image.boxes else "n")
        expect(tab("#stage")).to_have_attribute("aria-busy", "false")
        self.open(tab)

    def open(self, tab):
        tab.open_from_grid(self.random.choice(["a.png", "a.png", "b.png", "c.png"]))

    def add_class(self, tab):
        if len(self.classes) < 5:
            self.added += 1
            self.classes.append(f"class {self.added}")
            tab.press("Escape", "c")
            tab.page.keyboard.type(f"{self.classes[-1]}\n")

    def merge(self, tab):
        if len(self.classes) < 2:
            return
        name, into = self.random.sample(self.classes, 2)
        count = sum([*image.boxes.values()].count(name) for image in self.images.values())
        tab.press("Shift+C")
        tab.page.get_by_label(f"Merge {name} into").select_option(label=into)
        expect(tab("#merge-question")).to_contain_text(f"This changes {count} label")
        tab("#merge-yes").click()
        expect(tab("#merge")).to_be_hidden()
        tab.press("Escape")
        self.merge_in_model(name, into)

    def merge_in_model(self, name, into):
        self.classes.remove(name)
        for image in self.images.values():
            image.boxes = {cell: into if old == name else old for cell, old in image.boxes.items()}
            if name not in image.finished_for:
                image.finished_for.discard(into)

    def reload(self, tab):
        tab.page.reload()
        expect(tab("#controls")).to_be_visible()
        self.settle(tab)
        self.open(tab)

    def restart(self, first):
        """Both tabs draw while the studio is stopped. A class may be merged meanwhile."""
        self.studio.stop()
        for tab in self.tabs:
            self.draw(tab)
            expect(tab("#save-state")).to_have_text("1 image not saved")
        if self.image_in(self.tabs[0]) is self.image_in(self.tabs[1]):
            self.image_in(first).is_done = False  # as keeping both versions leaves it
        self.studio.start()
        if len(self.classes) > 1 and self.random.random() < 0.4:
            (name, into), ids = self.random.sample(self.classes, 2), class_ids(self.studio)
            self.studio.call("POST", f"/api/classes/{ids[name]}/merge", {"into": ids[into]})
            self.merge_in_model(name, into)
        for tab in sorted(self.tabs, key=lambda tab: tab is not first):
            if is_closed := self.random.random() < 0.5:
                tab.leave()
            tab.page.goto(address_of(self.studio))
            expect(tab("#controls")).to_be_visible()
            self.settle(tab)
            if is_closed:
                self.open(tab)

    def settle(self, tab):
        expect(tab("#save-state")).to_have_text(re.compile("Saved|Conflict"))
        if tab("#save-state").text_content() == "Conflict":
            tab("#conflict-both").click()
        expect(tab("#save-state")).to_have_text("Saved")

    def check_screen(self, tab):
        done = [image for image in self.images.values() if image.is_done]
        counts = Counter(name for image in done for name in image.boxes.values())
        unchecked = {
            name: sum(name not in one.finished_for for one in done) for name in self.classes
        }
        notes = [re.compile(f"^{n} earlier .* “{name}”") for name, n in unchecked.items() if n]
        image = self.image_in(tab)
        state = "Started" if image.boxes else "To do"
        if image.is_done:
            state = "Done" if image.finished_for.issuperset(self.classes) else "To check"
        expect(tab("#save-state")).to_have_text("Saved")
        expect(tab("#labelled")).to_have_text(f"{len(done)} of 3 labelled")
        expect(tab("#class-list .name")).to_have_text(self.classes)
        expect(tab("#class-list .soft")).to_have_text([str(counts[name]) for name in self.classes])
        expect(tab("#unchecked-notes p")).to_have_text(notes)
        expect(tab("#box-count")).to_have_text(str(len(image.boxes)))
        expect(tab("#image-state")).to_have_text(state)

    def check_project(self):
        names = {id: name for name, id in class_ids(self.studio).items()}
        for file, image in self.images.items():
            saved = image_named(self.studio, file)
            boxes = [(cell_of(box["box"]), names[box["class_id"]]) for box in saved["boxes"]]
            assert sorted(boxes) == sorted(image.boxes.items())
            assert (saved["state"] == "done") == image.is_done


def cell_of(box):
    return box[0] // CELL * CELL, box[1] // CELL * CELL


@pytest.mark.parametrize("seed", range(int(os.environ.get("BOXWOOD_WALKS", "1"))))
def test_nothing_is_lost_and_every_count_is_true(seed, cleanup, photos, open_tab):
    studio = cleanup.enter_context(RestartableStudio(photos))
    for name in "cat", "dog":
        studio.call("POST", "/api/classes", {"name": name})
    walk = Walk(seed, studio, [open_tab(studio), open_tab(studio)])
    others = walk.draw_and_undo, walk.delete, walk.open, walk.merge, walk.reload
    actions = [*[walk.draw, walk.finish, walk.add_class, walk.restart] * 2, walk.draw, *others]
    for action in walk.random.sample(actions * 3, STEPS):
        tab = walk.random.choice(walk.tabs)
        print(action.__name__, "in tab", walk.tabs.index(tab))
        action(tab)
        for shown in sorted(walk.tabs, key=lambda shown: shown is not tab):
            walk.check_screen(shown)
        walk.check_project()
    for tab in walk.tabs:
        tab.expect_failed_requests("/api/")
