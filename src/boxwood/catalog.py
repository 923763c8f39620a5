"""Every method, in one table. A method's module is imported when it is first used."""

import importlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, cast

from boxwood.errors import UsageError
from boxwood.sliding.settings import (
    BoostedSettings,
    CheckerboardsSettings,
    HogSvmSettings,
    LdcfSettings,
)

if TYPE_CHECKING:
    from boxwood.data.dataset import Dataset
    from boxwood.model.family import Finder, Job
    from boxwood.storage import Arrays


class MethodModule(Protocol):
    def train(self, train: "Dataset", val: "Dataset", settings: Any, job: "Job") -> "Finder":
        """Learn from `train`. `val` may steer choices, but is never learnt from."""

    def load(
        self, arrays: "Arrays", structure: dict[str, Any], settings: Any, classes: int
    ) -> "Finder":
        """Undo `Finder.export`. Parts that do not fit together raise ValueError or KeyError."""


@dataclass(frozen=True, slots=True)
class Method:
    name: str
    summary: str
    defaults: Any  # a frozen dataclass, whose AT_LOAD names what may change after training
    home: str

    @property
    def module(self) -> MethodModule:
        return cast(MethodModule, importlib.import_module(f"boxwood.{self.home}"))


METHODS = {
    method.name: method
    for method in [
        Method(
            "acf",
            "Boosted trees on colour and gradient channels. The fastest.",
            BoostedSettings(),
            "sliding.boosted",
        ),
        Method(
            "ldcf",
            "Boosted trees on channels passed through learnt, decorrelating filters.",
            LdcfSettings(),
            "sliding.boosted",
        ),
        Method(
            "checkerboards",
            "Boosted trees on channels passed through steps and checkerboards.",
            CheckerboardsSettings(),
            "sliding.boosted",
        ),
        Method(
            "hog-svm",
            "A linear SVM on histograms of oriented gradients. The classic baseline.",
            HogSvmSettings(),
            "sliding.hog_svm",
        ),
    ]
}


def method_named(name: str) -> Method:
    if name.lower() not in METHODS:
        raise UsageError(f"There is no method {name!r}. Choose from: {', '.join(METHODS)}.")
    return METHODS[name.lower()]
