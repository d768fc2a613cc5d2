"""What a submitted job runs on the cluster's head, in the directory that `submit` uploaded.

A job has one log. The command's progress goes there with secrets redacted, and its result as the last line.
"""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from eigentwin.platform.credentials import redact_secrets
from eigentwin.platform.study.bundle import InputBundle

REQUEST = "request.json"
FILES = "files"
RESULT = "eigentwin result: "


@dataclass(frozen=True)
class JobRequest:
    """`defaults` are the submitter's variables, which hold unless the cluster sets its own."""

    command: str
    name: str
    options: list[str]
    bundle: InputBundle
    defaults: dict[str, str]


def main() -> int:
    fields = json.loads(Path(REQUEST).read_text(encoding="utf-8"))
    request = JobRequest(**fields | {"bundle": InputBundle(**fields["bundle"])})
    # Inside the job's directory, so that Ray deletes it even if the job is killed.
    with tempfile.TemporaryDirectory(dir=Path.cwd()) as scratch, tempfile.TemporaryFile("w+") as output:
        study = Path(scratch) / f"{request.name}.yaml"
        document = request.bundle.resolve(str(Path(FILES).resolve()))
        study.write_text(json.dumps(document, ensure_ascii=False), encoding="utf-8")
        with subprocess.Popen(
            [sys.executable, "-P", "-m", "eigentwin", request.command, study, "--json", *request.options],
            env=request.defaults | dict(os.environ),
            stdout=output,
            stderr=subprocess.PIPE,
            errors="replace",
        ) as process:
            for line in process.stderr or ():
                print(redact_secrets(line.rstrip("\n")).replace(str(study), study.name), flush=True)
        output.seek(0)
        result = output.read().strip().replace(str(study), study.name)
    if not result:
        error = (
            f"The command was killed (status {process.returncode}). Check the head's memory, and resubmit."
        )
        print(RESULT + json.dumps({"error": error, "exit_status": 1}))
        return 1
    print(RESULT + result)
    return process.returncode
