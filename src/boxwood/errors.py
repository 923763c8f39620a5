"""Errors that a user can fix. Each message names the file, the cause and the remedy."""

from pathlib import Path
from typing import Any


class BoxwoodError(Exception):
    """The base of every error that the command line shows without a traceback."""


class UsageError(BoxwoodError, ValueError):
    """An option, a setting or an argument that is invalid, whatever the files hold."""


class PictureError(BoxwoodError, ValueError):
    """An image, or an array given as one, that cannot be read."""


class ImageTooLargeError(PictureError):
    """An image with more pixels than a stated limit."""


class CertificateError(PictureError):
    """A stream whose server has a TLS certificate that is not trusted."""


class LabelError(BoxwoodError):
    """A label or predictions file that is damaged, ambiguous or not recognised."""


class NoLabelsError(LabelError):
    """A folder or file in which nothing looks like labels."""


class NotFoundError(BoxwoodError, LookupError):
    """An id or a name that a studio project does not have."""


class ConflictError(BoxwoodError):
    """An edit to labels that have changed since they were read."""

    def __init__(self, message: str, image: Any = None) -> None:
        super().__init__(message)
        self.image = image  # as it is now, if the conflict is over one image


class DataError(BoxwoodError):
    """A data set that can be read but does not suit the job, such as one with too few boxes."""


class TrainingError(BoxwoodError):
    """A training run that could not start, continue or be resumed."""


class NothingLearntError(TrainingError):
    """A training run whose model does no better than chance on the validation images."""

    def __init__(self, message: str, model: Any = None) -> None:
        super().__init__(message)
        self.model = model  # for looking into the cause


class MissingExtraError(BoxwoodError, ImportError):
    """A job that needs an optional part of Boxwood."""


class ModelError(BoxwoodError):
    """A model file that is missing, damaged or inconsistent."""


class ClusterError(BoxwoodError):
    """A cluster that cannot be reached, or cannot do the work."""


class ServerError(BoxwoodError):
    """A server that cannot listen where it was asked to."""


class OutputError(BoxwoodError):
    """A result that cannot be written where it was asked for."""

    def __init__(self, message: str, saved_as: Path | None = None) -> None:
        super().__init__(message)
        self.saved_as = saved_as  # where the result went instead, if anywhere

    def __str__(self) -> str:
        message = super().__str__()
        return f"{message} It was saved as {self.saved_as} instead." if self.saved_as else message


class Cancelled(KeyboardInterrupt):
    """Raise this in an `on_event` handler to stop a job as Ctrl-C would."""


class TracingError(ModelError):
    """A network cannot be turned into an ONNX graph."""
