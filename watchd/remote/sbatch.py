"""Submits one Slurm job through submitit, and prints its id.

A process of its own, since submitit hands its whole environment to the job, and waits for `sbatch` without limit.
"""

import json
import os
import sys

from submitit import SlurmExecutor
from submitit.core.utils import FailedJobError

from watchd.host.guardian import MARK


def main(folder: str, command: str, parameters: str) -> None:
    del os.environ[MARK]  # or a job on this very host would be killed as a child of this process
    # `command` stands where submitit's own entry point would, so the call that it pickles is never loaded.
    executor = SlurmExecutor(folder, python=command)
    executor.update_parameters(**json.loads(parameters))
    try:
        print(executor.submit(int).job_id)
    except FailedJobError as error:
        sys.exit("; ".join(line for line in str(error).splitlines() if line.strip()))


if __name__ == "__main__":
    main(*sys.argv[1:])
