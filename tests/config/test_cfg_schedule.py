import math

import pytest

from darkpy.config import parse_config
from darkpy.config.schedule import rate_at


def options(keys):
    lines = f"[net] width=1 height=1 channels=1 learning_rate=2 {keys} [softmax]".split()
    return parse_config("\n".join(lines)).net.schedule


@pytest.mark.parametrize(
    "keys, rates",
    [
        ("policy=constant", {1: 2, 1000: 2}),
        ("burn_in=10 power=2", {1: 0.02, 5: 0.5, 10: 2}),
        ("policy=step step=10 scale=.5", {9: 2, 10: 1, 25: 0.5}),
        ("policy=steps steps=-1,10,20 scales=.5,10,.1", {1: 1, 9: 1, 10: 10, 20: 1}),
        ("policy=steps steps=20,10 scales=.5,.1", {15: 2, 20: 0.1}),
        ("policy=exp gamma=.5", {1: 1, 3: 0.25}),
        ("policy=poly power=2 max_batches=100 burn_in=10", {10: 1.62, 50: 0.5, 100: 0, 150: 0}),
        ("policy=sigmoid gamma=1 step=10", {10: 1, 9: 2 / (1 + 1 / math.e), 10**6: 0}),
        ("policy=cosine max_batches=90", {30: 1.5, 45: 1, 90: 0, 120: 0}),
        ("policy=cosine epochs=3", {1: 2, 1000: 2}),
        ("policy=sgdr sgdr_cycle=10 learning_rate_min=1", {5: 1.5, 10: 1, 20: 1.5, 30: 1, 50: 1.5}),
        ("policy=sgdr sgdr_cycle=10 sgdr_mult=1 learning_rate_min=0", {10: 0, 15: 1, 20: 0}),
        ("policy=sgdr max_batches=10 learning_rate_min=0", {5: 1, 10: 0}),
    ],
)
def test_rates_worked_by_hand(keys, rates):
    assert {i: rate_at(options(keys), i) for i in rates} == pytest.approx(rates)


def test_the_random_policy_depends_only_on_seed_and_iteration():
    net = options("policy=random power=1")
    rates = [rate_at(net, i, seed=1) for i in range(1, 1001)]
    assert rates[6] == rate_at(net, 7, seed=1) != rate_at(net, 7, seed=2)
    assert sum(rates) / 1000 == pytest.approx(1, abs=0.1)
