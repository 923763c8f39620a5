# The public names. `__init__.py` reads this file to import each on first use.

from .api.check import check as check
from .api.classify import classify as classify
from .api.compare import compare as compare
from .api.convert import convert as convert
from .api.demo import demo as demo
from .api.detect import detect as detect
from .api.evaluate import evaluate as evaluate
from .api.evaluate_tracks import evaluate_tracks as evaluate_tracks
from .api.export import export as export
from .api.index import index as index
from .api.index import load_index as load_index
from .api.label import label as label
from .api.load import load as load
from .api.search import search as search
from .api.track import TrackRun as TrackRun
from .api.track import draw_grid as draw_grid
from .api.track import track as track
from .api.train import train as train
from .data.dataset import Dataset as Dataset
from .data.formats.reading import read_dataset as read_dataset
from .data.merging import merge as merge
from .errors import BoxwoodError as BoxwoodError
from .errors import Cancelled as Cancelled
from .errors import NothingLearntError as NothingLearntError
from .io.video.reader import frame_range as frame_range
from .io.video.reader import read_video as read_video
from .metrics import Scores as Scores
from .metrics.tracking import TrackingScores as TrackingScores
from .models.classifier import Classifier as Classifier
from .models.detector import Detector as Detector
from .models.model import Model as Model
from .pipeline.run import Run as Run
from .results import ClassificationResult as ClassificationResult
from .results import DetectionResult as DetectionResult
from .results import TrackEvent as TrackEvent
from .results import TrackResult as TrackResult
from .runtime.events import Failure as Failure
from .runtime.events import Progress as Progress
from .server.serving import asgi_app as asgi_app
from .server.serving import serve as serve
from .structures.detections import Detection as Detection
from .structures.detections import Detections as Detections
from .studio.running import run_studio as run_studio
from .tracking.sequence import Tracker as Tracker

__version__: str
