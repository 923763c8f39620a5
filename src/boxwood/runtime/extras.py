"""Optional dependencies, and the errors for missing ones."""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from boxwood.errors import MissingExtraError

_SERVE_MODULES = "fastapi", "uvicorn", "httptools", "python_multipart"
_MODULES = {
    "neural": ("torch", "torchvision", "timm", "onnx", "onnxruntime"),
    "opencv": ("cv2",),
    "heic": ("pillow_heif",),
    "hub": ("torch", "torchvision", "timm", "transformers", "onnx"),
    "serve": _SERVE_MODULES,
    "watch": (*_SERVE_MODULES, "paho", "prometheus_client", "tzlocal", "urllib3"),
    "cluster": ("ray", "pyarrow", "pandas"),
}
_RUN_ONLY_EXTRAS = "heic", "opencv", "serve"  # those of them that the run-only install has too
# The libraries of the base install that a run-only install may lack: the package of each module.
_BASE_PACKAGES = {
    "av": "av",
    "certifi": "certifi",
    "filelock": "filelock",
    "google": "protobuf",
    "jinja2": "jinja2",
    "llvmlite": "numba",
    "matplotlib": "matplotlib",
    "numba": "numba",
    "onnxruntime": "onnxruntime",
    "scipy": "scipy",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "tifffile": "tifffile",
    "yaml": "pyyaml",
}


def is_installed(extra: str | None) -> bool:
    """Whether all packages of an extra are installed. None stands for the base install."""
    return extra is None or all(map(has_module, _MODULES[extra]))


def has_module(module: str) -> bool:
    """Whether a top-level module is installed. It is not imported."""
    try:
        return find_spec(module) is not None
    except ValueError:  # loaded but without a spec, as cv2 is while another thread imports it
        return True


def require_extra(extra: str | None, job: str) -> None:
    """Raise `MissingExtraError` unless the extra is installed. `job` starts the message."""
    if is_installed(extra):
        return
    from importlib.metadata import distributions

    package = "boxwood"
    if any(distributions(name="boxwood-run")):  # pip would look "boxwood" up, so name the clone
        package = "./run-only" if extra in _RUN_ONLY_EXTRAS else "."
    raise MissingExtraError(
        f'{job} needs the [{extra}] extra. Install it with: pip install "{package}[{extra}]"'
    )


def require_modules(job: str, *modules: str) -> None:
    """Raise `MissingExtraError` if a run-only install lacks any of these modules."""
    if missing := [_BASE_PACKAGES[module] for module in modules if not has_module(module)]:
        raise MissingExtraError(_describe_missing(job, missing))


def explain_missing(error: ModuleNotFoundError, job: str) -> str:
    """What to install for `job`. An error about no library of the base install is raised again."""
    module = (error.name or "").partition(".")[0]
    if module not in _BASE_PACKAGES:
        raise error
    return _describe_missing(job, [_BASE_PACKAGES[module]])


def _describe_missing(job: str, packages: list[str]) -> str:
    return (
        f"{job} needs {', '.join(packages)}, which this install lacks. "
        f"Run: pip install {' '.join(packages)}"
    )


def import_optional(package: str, job: str) -> ModuleType:
    """Import a package that Boxwood converts to, but does not depend on."""
    try:
        return import_module(package)
    except ImportError as error:
        raise MissingExtraError(
            f"{job} needs {package}. Install it with: pip install {package}"
        ) from error
