"""Finding a backbone's pretrained weights."""

import difflib
from pathlib import Path

import timm

from boxwood.errors import ModelError, UsageError
from boxwood.runtime.downloads import fetch

_FILE = "model.safetensors"


def check_name(backbone: str) -> None:
    """Only plain names pass: with a prefix such as hf-hub:, a model file could cause a download."""
    tagged = timm.list_pretrained() if "." in backbone else None
    if not timm.is_model(backbone) or (tagged and backbone not in tagged):
        close = difflib.get_close_matches(backbone, tagged or timm.list_models(), n=1)
        advice = f"Did you mean {close[0]}?" if close else "See timm.list_models()."
        raise UsageError(f"timm has no backbone {backbone!r}. {advice}")


def weights_file(backbone: str, given: str | None) -> Path:
    """The file in the folder that the user has `given`, or else the hub's, through its cache."""
    check_name(backbone)
    config = timm.get_pretrained_cfg(backbone)
    repository = config.hf_hub_id if config else None
    if given:
        path = Path(given).expanduser()
        path = path / _FILE if path.is_dir() else path
        if path.suffix != ".safetensors" or not path.is_file():
            raise ModelError(f"{path}: is not a .safetensors file. {_by_hand(repository)}")
        return path
    if not repository:
        raise UsageError(
            f"timm has no pretrained weights for {backbone}. "
            "Choose another backbone, or --set pretrained=false."
        )
    folder = fetch(repository, [_FILE], lambda f: (f / _FILE).is_file(), _by_hand(repository))
    return folder / _FILE


def _by_hand(repository: str | None) -> str:
    source = f" from https://huggingface.co/{repository}" if repository else ""
    return f"Save {_FILE}{source} in a folder, and give --set weights=FOLDER."
