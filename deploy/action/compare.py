"""The action's step that compares. It leaves the exit status to the last step, so that the comment comes first."""

import os
import shlex
import subprocess
import tempfile
from pathlib import Path

NO_REPORT = "### watchd: nothing was compared\n\n`watchd compare` ended with status {status}. The job's log says why.\n"


def append(variable: str, text: str) -> None:
    with Path(os.environ[variable]).open("a", encoding="utf-8") as file:
        file.write(text)


def main() -> None:
    env = os.environ
    folder = Path(tempfile.mkdtemp(prefix="watchd-", dir=env["RUNNER_TEMP"]))
    report, junit = folder / "report.md", folder / "junit.xml"
    options = ["--markdown", "--junit", str(junit), "--project", env["PROJECT"], *shlex.split(env["OPTIONS"])]
    argv = ["watchd", "compare", *options, "--", env["BASE"], env["CANDIDATE"]]
    done = subprocess.run(argv, stdout=subprocess.PIPE, encoding="utf-8", env=env | {"PYTHONIOENCODING": "utf-8"})
    status = done.returncode if done.returncode >= 0 else 128 - done.returncode
    # With no new report, the comment would go on showing the verdict of an earlier commit.
    text = done.stdout or NO_REPORT.format(status=status)
    report.write_text(text, encoding="utf-8")
    append("GITHUB_STEP_SUMMARY", text)
    append("GITHUB_OUTPUT", f"status={status}\nreport={report}\njunit={junit}\n")
    print(text.partition("\n")[0].lstrip("# "))


if __name__ == "__main__":
    main()
