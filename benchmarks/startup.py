"""Cold-start time of the quick commands, beside the time to import torch, Ray and MLflow.

    python benchmarks/startup.py [STUDY]

The study is run first, unless EIGENTWIN_WORKSPACE has its results.
"""

import json
import os
import sys
import tempfile

from measuring import EXECUTABLE, measure_command, measure_command_median, print_command_result


def main(study_name="blade"):
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    with tempfile.TemporaryDirectory() as directory:
        os.environ.setdefault("EIGENTWIN_WORKSPACE", directory)
        run_command = [EXECUTABLE, "run", study_name]
        run_result = json.loads(measure_command([*run_command, "--json"]).stdout)
        version = f"{run_result['model']}/{run_result['version']}"
        invalid_command = [*run_command, "--set", "design.sampels=1"]
        import_command = [sys.executable, "-c", "import torch, ray, mlflow"]
        results = {
            "--help": measure_command_median([EXECUTABLE, "--help"]),
            "an invalid study": measure_command_median(invalid_command, expected_status=2),
            "run, with every stage cached": measure_command_median(run_command),
            "new": measure_command([EXECUTABLE, "new", study_name, f"{directory}/new"]),
            "read": measure_command_median([EXECUTABLE, "read", run_result["example"]]),
            "versions": measure_command_median([EXECUTABLE, "versions", run_result["model"]]),
            "promote": measure_command([EXECUTABLE, "promote", version]),
            "baseline: import torch, ray, mlflow": measure_command_median(import_command),
        }
    for label, result in results.items():
        print_command_result(study_name, "", label, result)


if __name__ == "__main__":
    main(*sys.argv[1:])
