"""A Slurm cluster of one node, and runs on it. tests/cluster/run provides the namespaces."""

import json
import os
import re
import subprocess
import time
from pathlib import Path

M3D = os.environ["M3D"]
FOLDER = Path(os.environ["FOLDER"])
SCRIPT = Path(__file__).resolve().parents[2] / "configs/slurm.sh"

# The node claims more cores than it has, so that jobs run side by side. A requeued job waits for cred_expire.
SLURM_CONF = """
ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=localhost CPUs=64
PartitionName=main Nodes=localhost Default=YES PriorityTier=1 GraceTime=20
PartitionName=urgent Nodes=localhost PriorityTier=2
"""

TRAIN_TOML = """
run = { threads = 1, timeout = 10, loggers = ["jsonl"] }
model = { layers = 1, hidden = 16, heads = 2, hidden_dropout = 0.1 }
data = { path = "corpus.txt", seq_len = 12 }
train = { steps = 1000, batch = 4 }
eval = { every = 0 }
"""


def output(*command, **options):
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=120, **options
    )
    assert done.returncode == 0, f"{command} ended with {done.returncode}:\n{done.stdout}"
    return done.stdout


def wait_for(condition, describe, pause=0.2):
    deadline = time.monotonic() + 150
    while not (result := condition()):
        assert time.monotonic() < deadline, describe()
        time.sleep(pause)
    return result


def start():
    """The daemons end with the namespace."""
    (FOLDER / "slurm.conf").write_text(SLURM_CONF.format(folder=FOLDER))
    (FOLDER / "train.toml").write_text(TRAIN_TOML)
    (FOLDER / "corpus.txt").write_text(" ".join(map(str, range(3000))))
    os.environ.update(SLURM_CONF=str(FOLDER / "slurm.conf"), M3D_CACHE=str(FOLDER / "cache"))
    os.chdir(FOLDER)
    output("mungekey", "--create", "--keyfile=munge.key")
    files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "log-file": "log", "seed-file": "seed"}
    output("munged", "--force", *(f"--{option}={FOLDER}/munge.{name}" for option, name in files.items()))
    output("slurmctld")
    output("slurmd")
    wait_for(lambda: "idle" in output("sinfo"), (FOLDER / "slurmd.log").read_text)


def arguments(run, *assignments):
    return ["train.toml", *(word for each in (f"run.dir={run}", *assignments) for word in ("--set", each))]


def losses(run):
    return [json.loads(line)["loss"] for line in (FOLDER / run / "metrics.jsonl").read_text().splitlines()]


class Job:
    """configs/slurm.sh on two ranks."""

    def __init__(self, run, *assignments, minutes=1, program=M3D):
        self.run = run
        self.id = output(
            *("sbatch", "--parsable", "--nodes=1", "--ntasks-per-node=2", "--cpus-per-task=1"),
            *(f"--time={minutes}", f"--output={run}.log", SCRIPT, *arguments(run, *assignments)),
            env=os.environ | {"M3D": str(program)},
        ).strip()

    def field(self, name):
        return re.search(rf"\b{name}=(\S*)", output("scontrol", "show", "job", self.id))[1]

    def log(self):
        path = FOLDER / f"{self.run}.log"
        return path.read_text() if path.exists() else ""

    def logged_bytes(self):
        path = FOLDER / self.run / "metrics.jsonl"
        return path.stat().st_size if path.exists() else 0

    def ranks(self):
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            try:
                words = (process / "cmdline").read_text().split("\0")
            except OSError:
                continue
            if words[0] == M3D and f"run.dir={self.run}" in words:
                found.append(int(process.name))
        return found

    def await_step(self, after_bytes=0):
        wait_for(lambda: self.logged_bytes() > after_bytes, self.log, pause=0.005)

    def outcome(self):
        """The final state, and the number of requeues. A requeue passes through the states of an end."""
        wait_for(lambda: not output("squeue", "--noheader", "--jobs", self.id), self.log, pause=1)
        return self.field("JobState"), int(self.field("Restarts"))
