import json

import pytest
from training.paddle_cases import CASES, RESULTS, plain

import paddle_dist as paddle

pytestmark = pytest.mark.usefixtures("device")

RECORDED = json.loads(RESULTS.read_text())


def roughly(value):
    if isinstance(value, dict):
        return {key: roughly(item) for key, item in value.items()}
    if isinstance(value, list):
        return [roughly(item) for item in value]
    return pytest.approx(value, rel=1e-4, abs=2e-6) if isinstance(value, float) else value


@pytest.mark.parametrize("name", CASES)
def test_results_are_those_that_paddle_gave(name):
    assert plain(CASES[name](paddle)) == roughly(RECORDED[name])
