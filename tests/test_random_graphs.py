import os

import pytest
from models import random_cnn
from support import CPU_TARGETS, CROSS_TARGETS, SANITIZED, STRICT, check_c

SEEDS = range(int(os.environ.get("ALOHAC_TEST_SEEDS", "4")))


@pytest.mark.parametrize("target", CPU_TARGETS + CROSS_TARGETS)
@pytest.mark.parametrize("seed", SEEDS)
def test_random_networks_match_onnxruntime(seed, target, tmp_path):
    check_c(random_cnn(seed), tmp_path, target, SANITIZED if seed % 2 else f"-O2 {STRICT}")
