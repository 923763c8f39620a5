"""What a stored file answers, as plain values: `golden/make.py` records it, and a test compares."""

from pathlib import Path

import numpy as np
from studios import running_studio

import boxwood

GOLDEN = Path(__file__).parent / "golden"
SCENE, PORTRAIT = GOLDEN / "v1" / "scene.png", GOLDEN / "v1" / "portrait.png"
PLATE, CLIP = GOLDEN / "v2" / "plate.png", GOLDEN / "v2" / "square.mp4"
PIXELS = [(12, 30), (320, 240), (600, 410)]


def model_answer(path):
    model = boxwood.load(path, threads=1)
    answer = {"method": model.method, "classes": list(model.classes)}
    if isinstance(model, boxwood.Detector):
        found = model.detect(SCENE, threshold=0)[:2]
        answer["thresholds"] = model.thresholds
        answer["labels"], answer["scores"] = found.labels.tolist(), found.scores.tolist()
        answer["boxes"] = found.boxes.tolist()
        answer["mask_areas"] = [int(np.asarray(mask).sum()) for mask in found.masks or ()]
    elif isinstance(model, boxwood.AnomalyDetector):
        result = model.inspect(PLATE)
        answer["verdict"], answer["scores"] = result.verdict, [result.score]
        answer["defects"] = result.defects.boxes[:1].tolist()
    elif isinstance(model, boxwood.ClipClassifier):
        window, *_ = model.windows(boxwood.read_video(CLIP))
        answer["class"], answer["logits"] = model.classify(CLIP).name, window.logits.tolist()
    else:
        result = model.classify(PORTRAIT)
        answer["class"], answer["scores"] = result.name, result.probabilities.tolist()
    return answer


def camera_answer(path):
    camera = boxwood.load_camera(path)
    return {
        "undistorted": camera.undistort_points(PIXELS).tolist(),
        "metres": camera.to_ground(PIXELS).tolist(),
    }


def project_answer(folder):
    """What the studio shows of a project. Opening it may change it, so give a copy."""
    with running_studio(folder, training={"automatic": False}) as studio:
        loop = studio.call("GET", "/api/loop")
        return {
            "classes": studio.call("GET", "/api/project")["classes"],
            "images": studio.call("GET", "/api/images")["images"],
            "curve": loop["curve"],
            "final_model_bytes": len(studio.call("GET", "/api/loop/final/model")),
            "suspects": studio.call("GET", "/api/audit")["suspects"],
        }
