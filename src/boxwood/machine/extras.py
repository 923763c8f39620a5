"""The optional parts of Boxwood, and what to say when one is missing."""

from importlib.util import find_spec

from boxwood.errors import MissingExtraError

_MODULES = {
    "neural": ("torch", "torchvision", "timm", "onnxscript", "onnxruntime"),
    "sift": ("cv2",),
    "onnx": ("onnxruntime",),
    "hub": ("torch", "torchvision", "timm", "transformers"),
    "cluster": ("ray", "pyarrow", "pandas"),
}


def is_installed(extra: str | None) -> bool:
    return extra is None or all(map(find_spec, _MODULES[extra]))


def need(extra: str | None, job: str) -> None:
    if not is_installed(extra):
        raise MissingExtraError(
            f'{job} needs the [{extra}] extra. Install it with: pip install "boxwood[{extra}]"'
        )
