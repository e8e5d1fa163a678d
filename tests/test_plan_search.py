"""The parts of the search: slack, what replays teach, and the sizes on offer."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsv41sim.planning.corrections import BIAS, UNLIKENESS, Corrections
from dsv41sim.planning.goal import Goal
from dsv41sim.planning.ladder import Ladder
from dsv41sim.planning.screen import MOST_SLACK, OnePoolScreen
from dsv41sim.planning.space import Space
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.slo import Slo
from dsv41sim.spec.traffic import generated_traffic


def screen_of(max_gpus=8, **fields):
    traffic = generated_traffic(Scenario(input_tokens=4000, output_tokens=500, request_rate=5, **fields))
    goal = Goal(traffic, Slo(1000, 15), None, max_gpus, with_margin=True)
    return OnePoolScreen(Space(goal, "b200", "vllm", allow_patches=False), guess=False)


@pytest.fixture(scope="module")
def screen():
    return screen_of(tp=4, dp=1)


@given(load=st.floats(0.01, 500))
def test_a_server_that_is_slower_by_its_slack_is_at_its_limit(screen, load):
    table = screen.table(8, load)
    for column in (0, 1):
        slack = table.slack[0, column]
        assert table.replayed_slack(0, column, table.strain[0, column]) == pytest.approx(slack, abs=1e-6)
        if slack < MOST_SLACK:
            slower = screen.table(8, load * np.exp(slack))
            assert slower.strain[0, column] * np.exp(slack) == pytest.approx(1)


def test_a_replay_speaks_most_for_the_deployments_most_like_it():
    others = np.tri(len(UNLIKENESS) + 1, len(UNLIKENESS), -1, np.float32)  # each differs in one more way
    before = Corrections()
    after = before.after(others[0], predicted=np.full(3, 0.2), replayed=np.array([0.2, 0, np.nan]))
    (error, doubt), (_, first_doubt) = after.error(others), before.error(others)
    assert error[0, 1] == pytest.approx(-0.2, abs=0.02) and (np.diff(error[:, 1]) > 0).all()
    assert doubt[0, 0] < first_doubt[0, 0] / 2 and (np.diff(doubt[:, 0]) > 0).all()
    assert error[:, 2] == pytest.approx(BIAS[2]) and doubt[:, 2] == pytest.approx(first_doubt[:, 2])


def test_sizes_are_whole_nodes_and_one_more_machine():
    def sizes(*arguments, **fields):
        ladder = Ladder(screen_of(*arguments, **fields))
        return [round(cost / ladder.cost(1, 0)) for cost in ladder.costs]

    assert sizes(19) == [1, 2, 4, 8, 9, 10, 12, 16, 17, 18, 20]
    assert sizes(19, gpus_per_node=8) == [8, 16, 24]
    large = np.array(sizes(4096))
    assert large[-1] == 4096 and 0 < (np.diff(large) / large[1:])[large[1:] > 100].max() < 0.045
