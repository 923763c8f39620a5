"""Label, train, detect, track and inspect, with your own images and video, on a CPU, in minutes.

    model = boxwood.train("blood-cells/")
    for found in model.detect("slide.jpg"):
        print(found.name, found.score, found.box)

The public names are listed in `__init__.pyi`. Each is imported on first use, so `import boxwood`
loads no heavy library.
"""

import lazy_loader

from boxwood.runtime import privacy as _privacy

__version__ = "0.1.0"

_privacy.disable_telemetry()  # before anything can import ONNX Runtime

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
