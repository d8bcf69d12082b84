"""A mock of SLURM's commands, which acts as the one whose name it is run by. A job runs inside its `sbatch`."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

NAMES = ("sbatch", "srun", "sacct", "sacctmgr", "squeue", "scancel", "scontrol", "sinfo", "sshare")
ACCOUNTS = ("proj", "abc@h100", "my lab")
OPTIONS = {"account": "-A", "partition": "-p", "constraint": "-C", "time": "-t", "chdir": "-D"}


def request_of(words):
    """As in sbatch, the last of an option's values counts."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for name in (*OPTIONS, "gres", "qos", "wrap", "output", "job-name"):
        parser.add_argument(f"--{name}", *OPTIONS.get(name, "").split())
    return parser.parse_known_args(words)[0]


def sbatch(folder, words):
    request, number = request_of(words), str(os.getpid())
    if refusal := os.environ.get("SBATCH_REFUSES"):
        sys.exit(f"sbatch: error: {refusal}")
    if not (state := os.environ.get("JOB_STATE")):
        environment = os.environ | {"SLURM_JOB_ID": number, "SLURM_CPUS_PER_TASK": "1"}
        script = os.environ.get("BEFORE_JOB", "") + "\n" + request.wrap
        with open(request.output.replace("%j", number), "w") as log:
            status = subprocess.call(script, shell=True, cwd=request.chdir, env=environment, stdout=log, stderr=log)
        state = "FAILED" if status else "COMPLETED"
    with (folder / "states").open("a") as states:
        states.write(f"{number}|{state}\n")
    print(number)


if __name__ == "__main__":
    command, words = Path(sys.argv[1]), sys.argv[2:]
    with (command.parent / "calls").open("a") as calls:
        calls.write(json.dumps([command.name, *words]) + "\n")
    if command.name == "sbatch":
        sbatch(command.parent, words)
    elif command.name == "srun":
        program = words[next(place for place, word in enumerate(words) if not word.startswith("-")) :]
        os.execvp(program[0], program)
    elif command.name in ("sacct", "squeue") and "--name" in words:
        print((command.parent / "states").read_text(), end="")
    elif command.name == "sacctmgr":
        print(*ACCOUNTS, sep="\n")
    elif command.name == "sinfo":
        print("all*")
