"""Optional dependencies, and the errors for missing ones."""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from boxwood.errors import MissingExtraError

_MODULES = {
    "neural": ("torch", "torchvision", "timm", "onnxscript", "onnxruntime"),
    "sift": ("cv2",),
    "onnx": ("onnxruntime",),
    "hub": ("torch", "torchvision", "timm", "transformers"),
    "serve": ("fastapi", "uvicorn", "httptools", "python_multipart"),
    "cluster": ("ray", "pyarrow", "pandas"),
}


def is_installed(extra: str | None) -> bool:
    """Whether all packages of an extra are installed. None stands for the base install."""
    return extra is None or all(map(_can_import, _MODULES[extra]))


def _can_import(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ValueError:  # loaded but without a spec, as cv2 is while another thread imports it
        return True


def require_extra(extra: str | None, job: str) -> None:
    """Raise `MissingExtraError` unless the extra is installed. `job` starts the message."""
    if not is_installed(extra):
        raise MissingExtraError(
            f'{job} needs the [{extra}] extra. Install it with: pip install "boxwood[{extra}]"'
        )


def import_optional(package: str, job: str) -> ModuleType:
    """Import a package that Boxwood converts to, but does not depend on."""
    try:
        return import_module(package)
    except ImportError as error:
        raise MissingExtraError(
            f"{job} needs {package}. Install it with: pip install {package}"
        ) from error
