"""Random faults of real processes and hosts, under counters that must come out exact.

PSRUN_SURVIVAL_FAULTS says how many.
"""

import os
import random

import pytest
from survival import survive

FAULTS = int(os.environ.get("PSRUN_SURVIVAL_FAULTS", 20))
FAULTS_A_JOB = 20


@pytest.mark.parametrize("seed", range(FAULTS // FAULTS_A_JOB))
def test_no_acknowledged_push_is_lost_or_doubled(lab, network, seed):
    survive(lab, network, random.Random(seed), FAULTS_A_JOB)
