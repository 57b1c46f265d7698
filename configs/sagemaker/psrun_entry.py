#!/usr/bin/env python3
"""The entry point for SageMaker's script mode: copy it into source_dir, beside your code.

It serves as an Estimator's entry_point and as a ModelTrainer's entry_script.
The hyperparameter psrun_program names your program, and other psrun_* ones set psrun's flags.
Its own arguments are left out, since they may have been mangled; psrun reads the originals.
"""

import os
import shutil
import sys
import sysconfig

folders = [sysconfig.get_path("scripts"), *os.get_exec_path()]
psrun = shutil.which("psrun", path=os.pathsep.join(folders))
if psrun is None:
    sys.exit("psrun is not installed; add its wheel to source_dir and to requirements.txt")
os.execv(psrun, [psrun, "--platform", "sagemaker", "--python", sys.executable])
