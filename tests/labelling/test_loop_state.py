from dataclasses import replace

import msgspec
import pytest
from msgspec.json import encode

from boxwood.errors import DataError, TrainingError, UsageError
from boxwood.labelling.held_out import HeldOutSplit
from boxwood.labelling.loop_state import History, LoopState, Phase, ProjectFacts
from boxwood.labelling.rounds import FinalModel, LoopSettings, Round

START = LoopState(LoopSettings(), History("detect"))
SPLIT = HeldOutSplit(frozenset("a"), frozenset("b"))
JOBS = Phase.TRAINING_FINAL, Phase.TRAINING_ROUND, Phase.RESCORING


def facts(
    labelled, untouched=50, class_ids=(1, 2), is_model_usable=True, corrections=0, unchecked=0
):
    version = labelled, labelled + corrections
    counts = labelled, unchecked, untouched, untouched + unchecked
    return ProjectFacts(*counts, frozenset(class_ids), is_model_usable, version)


def after_round(state, labelled, due_at=None):
    number, version = len(state.history.rounds) + 1, facts(labelled).labels_version
    done = Round(number, labelled, "acf", {"a": 1}, 0.5, 1, 1.0, labelled, str(labelled), version)
    return state.finish_round(facts(due_at or labelled), done, SPLIT)


def restarted(state):
    return LoopState(state.settings, msgspec.json.decode(encode(state.history), type=History))


def allowed(state):
    return [phase for phase in JOBS if state.allows(phase)]


def test_rounds_start_as_the_labels_grow():
    assert START.phase(facts(4)) is Phase.AWAITING_FIRST_ROUND
    assert START.phase(facts(5)) is Phase.TRAINING_ROUND
    state = after_round(START, 5)
    assert state.phase(facts(7), can_propose=True) is Phase.PROPOSING
    assert state.phase(facts(7)) is Phase.AWAITING_NEXT_ROUND
    assert state.phase(facts(8)) is Phase.TRAINING_ROUND
    assert state.phase(facts(8, untouched=0)) is Phase.NO_ROUND_AHEAD


def test_crowded_images_bring_only_the_first_round_forward():
    def until_round(state, labelled, boxes):
        return state.images_until_round(facts(labelled)._replace(boxes=boxes))

    assert [until_round(START, *case) for case in ((1, 90), (2, 29), (2, 30))] == [1, 3, 0]
    assert until_round(after_round(START, 2), 3, 90) == 1


def test_a_round_that_read_more_images_than_were_due_is_not_repeated():
    assert after_round(START, 9, due_at=5).phase(facts(9)) is Phase.UP_TO_DATE


def test_up_to_date_ends_with_a_correction_and_returns_with_a_final_model():
    state, corrected = after_round(START, 5), facts(5, untouched=0, corrections=1)
    assert state.phase(facts(5, untouched=0)) is Phase.UP_TO_DATE
    assert state.phase(corrected) is Phase.NO_ROUND_AHEAD
    final = FinalModel(1, 5, "acf", 0.5, 9, corrected.labels_version)
    assert state.finish_final(final, SPLIT).phase(corrected) is Phase.UP_TO_DATE


@pytest.mark.parametrize("total", range(6, 12))
@pytest.mark.parametrize("state", [after_round(START, 5), after_round(START, 5).cancel(), START])
def test_a_round_starts_exactly_where_it_was_promised(state, total):
    phases = {n: state.phase(facts(n, total - n)) for n in range(5, total + 1)}
    first = next((n for n, phase in phases.items() if phase.is_training), None)
    assert state.images_until_round(facts(5, total - 5)) == (first and first - 5)


def test_a_class_that_is_added_when_all_is_labelled_gets_rounds_of_its_own():
    def checked(count):
        return facts(40, 0, class_ids=[1, 2, 3], corrections=count, unchecked=40 - count)

    state = after_round(START, 40)
    assert state.phase(checked(0)) is Phase.AWAITING_NEXT_ROUND
    assert [state.images_until_round(checked(n)) for n in (0, 4, 5)] == [5, 1, 0]
    state = state.finish_round(checked(5), state.history.last, SPLIT)
    assert [state.images_until_round(checked(n)) for n in (5, 8, 40)] == [3, 0, None]


def test_an_earlier_round_joins_the_curve_once_it_is_scored_on_the_same_images():
    state = after_round(after_round(after_round(START, 5), 8), 13)
    first, second, last = state.history.rounds
    assert (state.phase(facts(13)), state.history.curve) == (Phase.RESCORING, [last])
    second = replace(second, scored_on=last.scored_on)
    state = state.finish_rescore(second).finish_rescore(first)
    assert (state.phase(facts(13)), state.history.curve) == (Phase.UP_TO_DATE, [second, last])


def test_a_pause_and_a_requested_training_outlast_a_restart():
    failed = START.fail_round(facts(5), TrainingError("no memory"))
    assert restarted(failed.cancel()).phase(facts(9)) is Phase.PAUSED
    assert restarted(START.request_final(1).close()).phase(facts(3)) is Phase.TRAINING_FINAL
    assert restarted(START.cancel().request_round()).phase(facts(3)) is Phase.TRAINING_ROUND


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
    assert state.phase(facts(9), can_propose=True) is Phase.PROPOSING
    assert allowed(state) == [Phase.RESCORING]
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
