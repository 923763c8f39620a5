import msgspec
import pytest

from boxwood.errors import DataError, TrainingError, UsageError
from boxwood.labelling.held_out import HeldOutSplit
from boxwood.labelling.loop_state import History, LoopState, Phase, ProjectFacts
from boxwood.labelling.rounds import FinalModel, LoopSettings, Round

START = LoopState(LoopSettings(), History("detect"), is_paused=False)
SPLIT = HeldOutSplit(frozenset("a"), frozenset("b"))
JOBS = Phase.TRAINING_FINAL, Phase.TRAINING_ROUND, Phase.PROPOSING, Phase.RESCORING


def facts(labelled, untouched=50, class_ids=(1, 2), is_model_usable=True):
    return ProjectFacts(labelled, untouched, frozenset(class_ids), is_model_usable)


def after_round(state, labelled):
    done = Round(1, labelled, "acf", {"a": 1, "b": 2}, 0.5, 1, 1.0, labelled)
    return state.finish_round(facts(labelled), done, SPLIT)


def allowed(state):
    return [phase for phase in JOBS if state.allows(phase)]


def test_rounds_start_as_the_labels_grow():
    assert START.phase(facts(4)) is Phase.AWAITING_FIRST_ROUND
    assert START.phase(facts(5)) is Phase.TRAINING_ROUND
    state = after_round(START, 5)
    assert state.phase(facts(7), can_propose=True, can_rescore=True) is Phase.PROPOSING
    assert state.phase(facts(7), can_rescore=True) is Phase.RESCORING
    assert state.phase(facts(7)) is Phase.AWAITING_NEXT_ROUND
    assert state.phase(facts(8)) is Phase.TRAINING_ROUND
    assert state.phase(facts(8, untouched=0)) is Phase.NO_IMAGES_LEFT


def test_too_few_labels_are_a_failure_only_late_or_on_request():
    def phase_after(state, labelled, error):
        return state.fail_round(facts(labelled), error).phase(facts(labelled))

    assert phase_after(START, 5, DataError("few")) is Phase.AWAITING_FIRST_ROUND
    assert phase_after(START, 20, DataError("few")) is Phase.FAILED
    assert phase_after(START.request_round(), 5, DataError("few")) is Phase.FAILED
    assert phase_after(START, 5, TrainingError("no memory")) is Phase.FAILED


def test_a_merged_class_starts_one_round_even_if_that_fails():
    state, merged = after_round(START, 5), facts(5, class_ids=[1], is_model_usable=False)
    assert state.phase(merged) is Phase.TRAINING_ROUND
    assert state.fail_round(merged, DataError("few")).phase(merged) is Phase.FAILED


def test_cancelling_stops_training_but_not_proposals():
    state = START.request_round().request_final(1).cancel()
    assert state.phase(facts(9)) is Phase.PAUSED
    assert allowed(state) == [Phase.PROPOSING, Phase.RESCORING]
    assert after_round(state.request_round(), 5).phase(facts(8)) is Phase.TRAINING_ROUND
    assert allowed(state.close()) == []


def test_the_final_training_runs_alone_and_once():
    state = START.request_final(1)
    assert allowed(state) == [state.phase(facts(9))] == [Phase.TRAINING_FINAL]
    with pytest.raises(UsageError, match="being trained"):
        state.request_final(2)
    done = state.finish_final(FinalModel(1, 9, "acf", 0.5, 9), SPLIT)
    assert done.phase(facts(9)) is Phase.TRAINING_ROUND


def test_the_split_keeps_its_released_key():
    stored = msgspec.json.decode(msgspec.json.encode(after_round(START, 5).history))
    assert stored["sides"] == {"trained": ["a"], "held_out": ["b"]}
    assert msgspec.convert(stored, History).split == SPLIT
