"""The routes of the model in the loop: its status, its controls, and the final model's files."""

from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse
from msgspec import Struct

from boxwood.api.frontend import plural
from boxwood.labelling.by_name import DOWNLOAD_MEGABYTES, can_offer, needs_download
from boxwood.labelling.loop import FINAL_MINUTES, Loop, LoopStatus
from boxwood.labelling.loop_state import Phase
from boxwood.labelling.proposer import ProposerState
from boxwood.labelling.rounds import FinalModel
from boxwood.labelling.store import as_text
from boxwood.labelling.wording import for_page
from boxwood.studio.bodies import describe_progress, json_response, parse_body

# A report is one file with its styles and script inside. The sandbox keeps it from the token.
_REPORT_POLICY = (
    "sandbox allow-scripts; default-src 'none'; script-src 'unsafe-inline'; "
    "style-src 'unsafe-inline'; img-src data:; frame-ancestors 'self'"
)

# The page's name and message for each phase.
_PHASES = {
    Phase.TRAINING_FINAL: ("training", "Training the final model."),
    Phase.TRAINING_ROUND: ("training", "Training round {round}. You can go on labelling."),
    Phase.PROPOSING: ("proposing", "Making proposals for the next images."),
    Phase.RESCORING: ("scoring", "Scoring the earlier rounds on the current held-out images."),
    Phase.FAILED: ("failed", "Training failed. You can go on labelling."),
    Phase.PAUSED: ("paused", "No round starts until you press Train now."),
    Phase.UP_TO_DATE: ("idle", "No label has changed since the last training."),
    Phase.NO_ROUND_AHEAD: (
        "outdated",
        "No model has learnt from the latest labels. Press Train now, or train the final model.",
    ),
    Phase.AWAITING_NEXT_ROUND: (
        "waiting",
        "The next round learns from the latest labels, and starts after {more}.",
    ),
    Phase.AWAITING_FIRST_ROUND: ("waiting", "Label {more}, and training starts."),
}
_CURVE_FIELDS = "images", "score", "held_out", "method", "seconds"
_TRAINING_JOBS = {Phase.TRAINING_FINAL: "final", Phase.TRAINING_ROUND: "round"}


class _FinalRequest(Struct, forbid_unknown_fields=True):
    minutes: float = FINAL_MINUTES


def router(loop: Loop) -> APIRouter:
    """The routes under /api/loop. Each POST answers with the status."""
    routes = APIRouter(prefix="/api/loop")

    @routes.get("")
    def status() -> Response:
        return json_response(_describe(loop))

    @routes.post("/train")
    def train() -> Response:
        loop.train()
        return status()

    @routes.post("/by-name")
    def propose_by_name() -> Response:
        loop.propose_by_name()
        return status()

    @routes.post("/cancel")
    def cancel() -> Response:
        loop.cancel()
        return status()

    @routes.post("/propose/{image_id}")
    def propose(image_id: int) -> Response:
        loop.proposer.propose_next(image_id)
        return status()

    @routes.post("/final")
    async def train_final(request: Request) -> Response:
        asked = await parse_body(request, _FinalRequest, default=_FinalRequest())
        await run_in_threadpool(loop.train_final, asked.minutes)
        return await run_in_threadpool(status)

    @routes.get("/final/model")
    def final_model() -> Response:
        model, _ = loop.final_files()
        return FileResponse(
            model, filename=loop.download_name, media_type="application/octet-stream"
        )

    @routes.get("/final/report")
    def final_report() -> Response:
        _, report = loop.final_files()
        return FileResponse(report, headers={"Content-Security-Policy": _REPORT_POLICY})

    return routes


def _describe(loop: Loop) -> dict[str, Any]:
    status = loop.status()
    history, proposer = status.state.history, status.proposer
    facts, job = status.facts, _TRAINING_JOBS.get(status.phase)
    state, message = _word_phase(status)
    more = None if job else status.state.images_until_round(facts)
    is_by_name = not history.last and can_offer(loop.project.store)
    error = None if job else history.error
    if history.last and proposer.error:
        error = f"Proposals have stopped until the next round: {proposer.error}"
    curve = {  # of rounds on the same number of images, the last
        one.images: {"round": one.number} | _fields(one, *_CURVE_FIELDS) for one in history.curve
    }
    return {
        "state": state,
        "job": job or ("audit" if status.is_auditing else None),
        "message": message.format(
            round=len(history.rounds) + 1, more=plural(more or 0, "more image")
        ),
        "progress": describe_progress(status.progress) if job else None,
        "error": error and for_page(error, loop.project.store),
        "labelled": facts.labelled,
        "next_round_at": facts.labelled + more if more and not facts.unchecked else None,
        "rounds": len(history.rounds),
        "method": history.last.method if history.last else None,
        "metric": status.metric,
        "curve": list(curve.values()),
        "revision": status.revision,
        "final": history.final and _describe_final(loop, history.final),
        "by_name": _describe_by_name(proposer if is_by_name else None),
    }


def _word_phase(status: LoopStatus) -> tuple[str, str]:
    """The page's name for the phase, and its message."""
    state, message = _PHASES[status.phase]
    is_by_name = not status.state.history.last
    if status.phase is Phase.PROPOSING and is_by_name and status.proposer.unclear is None:
        return state, "Getting ready to propose by name. The first time, that takes a few minutes."
    if status.phase.is_training and status.is_auditing:
        return state, "Training starts when the audit has ended."
    if status.phase is Phase.NO_ROUND_AHEAD and not status.facts.labelled:
        return "waiting", "Label the images, and then train the final model."
    return state, message


def _describe_by_name(names: ProposerState | None) -> dict[str, str | None]:
    """The text under the button that turns these proposals on, if it is shown, and a warning."""
    offer = note = None
    if names and names.error:
        offer, note = "Try again, or go on labelling without it.", as_text(names.error)
    elif names and not names.source:
        offer = "A pretrained model looks for your classes by their names."
        if needs_download():
            offer += f" It downloads {DOWNLOAD_MEGABYTES} MB from Hugging Face, once."
    elif names and names.unclear:
        note = (
            f"Not clearly found by name: {', '.join(names.unclear)}. Draw the boxes, "
            "or rename the class in plainer English."
        )
    return {"offer": offer, "note": note}


def _describe_final(loop: Loop, final: FinalModel) -> dict[str, Any] | None:
    try:
        size = final.model_path(loop.folder).stat().st_size
    except OSError:
        return None
    is_stale = final.changes != loop.project.store.changes
    file = {"bytes": size, "file_name": loop.download_name, "is_stale": is_stale}
    return _fields(final, "method", "images", "score") | file


def _fields(record: object, *names: str) -> dict[str, Any]:
    return {name: getattr(record, name) for name in names}
