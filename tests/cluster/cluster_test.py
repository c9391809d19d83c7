"""m3d and configs/slurm.sh under real Slurm and MPICH."""

import os
import re
import signal
import subprocess
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cluster
from cluster import FOLDER, M3D, Job, arguments, losses, output, wait_for

FEW_STEPS = "train.steps=5"


def setUpModule():
    cluster.start()
    output(M3D, "run", *arguments("unbroken"), "--ranks", "2")
    output(M3D, "run", *arguments("short", FEW_STEPS), "--ranks", "2")


def signal_ranks(job, number):
    for rank in job.ranks():
        os.kill(rank, number)


def hold_until_warned(job):
    """Makes a tiny run outlast its time, on any machine and for no processor time. The ranks stay stopped."""
    signal_ranks(job, signal.SIGSTOP)

    def is_warned(rank):
        pending = re.search(r"ShdPnd:\s*(\w+)", Path(f"/proc/{rank}/status").read_text())[1]
        return int(pending, 16) >> (signal.SIGUSR1 - 1) & 1

    ranks = job.ranks()
    wait_for(lambda: all(map(is_warned, ranks)), job.log)


def script(name, body):
    path = FOLDER / name
    path.write_text(f"#!/bin/bash\n{body}\n")
    path.chmod(0o755)
    return path


def slow_saver(name):
    """Stands in for a run whose save ends three seconds after SIGTERM, whatever came before."""
    return script(
        name,
        """[[ $SLURM_RESTART_COUNT ]] && exit
        trap '' USR1
        trap 'sleep 3; echo the save is whole; exit 0' TERM
        echo started
        while true; do sleep 1; done""",
    )


class BatchScript(unittest.TestCase):
    def test_jobs_with_a_limit_of_one_minute(self):
        """They mostly wait for Slurm's clock, so they run side by side."""
        cases = [
            self.requeues_until_the_run_is_done,
            self.does_not_requeue_without_progress,
            self.does_not_requeue_a_failure,
            self.does_not_requeue_when_cancelled_after_the_warning,
            self.outlasts_a_suspension,
            self.requeues_after_a_save_that_overran_the_limit,
            self.lets_a_slow_save_end_when_cancelled,
        ]
        with ThreadPoolExecutor(len(cases)) as pool:
            for case, result in [(case, pool.submit(case)) for case in cases]:
                with self.subTest(case.__name__):
                    result.result()

    def requeues_until_the_run_is_done(self):
        job = Job("requeued")
        for stops in (1, 2):
            job.await_step(job.logged_bytes())
            hold_until_warned(job)
            signal_ranks(job, signal.SIGCONT)
            wait_for(lambda stops=stops: job.log().count("saved and stopped") == stops, job.log)
        self.assertEqual(job.outcome(), ("COMPLETED", 2), job.log())
        self.assertEqual(losses("requeued"), losses("unbroken"))

    def does_not_requeue_without_progress(self):
        job = Job("slow", program=script("slow-start", "exec sleep 1000"))
        self.assertEqual(job.outcome(), ("FAILED", 0), job.log())
        self.assertIn("before its first step", job.log())

    def does_not_requeue_a_failure(self):
        job = Job("failed", "data.path=missing.txt")
        self.assertEqual(job.outcome(), ("FAILED", 0), job.log())
        self.assertIn("missing.txt", job.log())

    def does_not_requeue_when_cancelled_after_the_warning(self):
        job = Job("warned", "train.steps=1000000")
        job.await_step()
        hold_until_warned(job)
        output("scancel", job.id)  # It continues the ranks.
        self.assertEqual(job.outcome(), ("CANCELLED", 0), job.log())
        self.assertIn("saved and stopped", job.log())

    def requeues_after_a_save_that_overran_the_limit(self):
        job = Job("overrun", program=slow_saver("overrun.sh"))
        wait_for(lambda: "requeueing" in job.log(), job.log)
        wait_for(lambda: job.field("Restarts") == "1", job.log)
        self.assertEqual(job.outcome(), ("COMPLETED", 1), job.log())
        self.assertEqual(job.log().count("the save is whole"), 2, job.log())

    def lets_a_slow_save_end_when_cancelled(self):
        job = Job("unhurried", minutes=60, program=slow_saver("unhurried.sh"))
        wait_for(lambda: job.log().count("started") == 2, job.log)
        output("scancel", job.id)
        self.assertEqual(job.outcome(), ("CANCELLED", 0), job.log())
        self.assertEqual(job.log().count("the save is whole"), 2, job.log())

    def outlasts_a_suspension(self):
        job = Job("suspended", minutes=60)
        job.await_step()
        # One rank stops first, so that the other is in a wait.
        os.kill(job.ranks()[0], signal.SIGSTOP)
        output("scontrol", "suspend", job.id)
        time.sleep(15)
        self.assertLess(len(losses("suspended")), len(losses("unbroken")))
        output("scontrol", "resume", job.id)
        self.assertEqual(job.outcome(), ("COMPLETED", 0), job.log())
        self.assertEqual(losses("suspended"), losses("unbroken"))

    def test_a_cancelled_job_saves(self):
        job = Job("cancelled", "train.steps=1000000", minutes=60)
        job.await_step()
        output("scancel", job.id)
        self.assertEqual(job.outcome(), ("CANCELLED", 0), job.log())
        self.assertTrue(
            (FOLDER / f"cancelled/checkpoints/step-{len(losses('cancelled'))}").is_dir(), job.log()
        )

    def test_a_preempted_job_saves_and_goes_on(self):
        job = Job("preempted", minutes=60)
        job.await_step()
        signal_ranks(job, signal.SIGSTOP)  # Slurm continues them before its SIGTERM.
        output("srun", "--partition=urgent", "--cpus-per-task=64", "true")
        self.assertEqual(job.outcome(), ("COMPLETED", 1), job.log())
        self.assertIn("saved and stopped", job.log())
        self.assertEqual(losses("preempted"), losses("unbroken"))


def in_terminal(*command, typed=""):
    """Runs a command on a terminal, types a line there, and returns what it shows."""
    keyboard, terminal = os.openpty()
    with (
        subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=terminal),
        open(keyboard, "r+b", 0) as user,
    ):
        os.close(terminal)
        shown = b""
        try:
            while chunk := user.read(4096):
                shown += chunk
                if typed and shown.endswith(b"ready> "):
                    user.write(f"{typed}; exit\n".encode())
                    typed = ""
        except OSError:  # The terminal has closed.
            pass
    return shown.decode()


class Shells(unittest.TestCase):
    def typed(self, run, prefix="", options=(), shell=("bash", "--norc")):
        line = " ".join([prefix, M3D, "run", *arguments(run, FEW_STEPS)])
        shown = in_terminal("env", "PS1=ready> ", "srun", "-n", "4", *options, "--pty", *shell, typed=line)
        self.assertTrue((FOLDER / run / "checkpoints/step-5").is_dir(), shown)
        return shown

    def test_what_is_typed_is_one_rank(self):
        self.assertNotIn("ranks:", self.typed("typed"))
        self.assertNotIn("ranks:", self.typed("in-dash", shell=["dash"]))
        self.assertNotIn("ranks:", self.typed("wrapped", prefix="timeout 100"))
        self.assertNotIn("ranks:", self.typed("with-pmi", options=["--mpi=pmi2"]))

    def test_a_batch_script_from_such_a_shell_is_one_rank(self):
        plain = script("plain.sh", '"$@"')
        self.typed("submitted", prefix=f"sbatch --wait {plain}")
        first = script("first.sh", '((SLURM_PROCID > 0)) || sbatch --wait "$@"')
        output("srun", "-n", "2", first, plain, M3D, "run", *arguments("from-a-task", FEW_STEPS))

    def test_a_further_srun_starts_ranks(self):
        self.assertIn("ranks: 2 on 1 node (slurm, gloo)", self.typed("nested", prefix="srun --overlap -n 2"))

    def test_a_command_with_a_terminal_is_a_rank(self):
        for run, wrapper in ("direct", []), ("scripted", ["sh", "-c", 'timeout 100 "$0" "$@"; exit']):
            shown = in_terminal("srun", "-n", "2", "--pty", *wrapper, M3D, "run", *arguments(run, FEW_STEPS))
            self.assertIn("ranks: 2 on 1 node (slurm, gloo)", shown)

    def test_an_allocation_is_one_rank(self):
        self.assertNotIn(
            "ranks:", output("salloc", "-n", "4", M3D, "run", *arguments("allocated", FEW_STEPS))
        )


class Mpich(unittest.TestCase):
    def launch(self, run, *launcher):
        plugins = {"M3D_PLUGIN_PATH": str(FOLDER / "mpich/lib/m3d/plugins/communicator/mpi")}
        shown = output(*launcher, "-n", "2", M3D, "run", *arguments(run, FEW_STEPS), env=os.environ | plugins)
        self.assertEqual(losses(run), losses("short"))
        return shown

    def test_its_own_mpiexec(self):
        self.assertIn("(mpich, mpi)", self.launch("hydra", "mpiexec.mpich"))

    def test_its_own_mpiexec_in_an_allocation(self):
        self.assertIn("(mpich, mpi)", self.launch("hydra-in-slurm", "salloc", "-n", "2", "mpiexec.mpich"))

    def test_srun_with_pmi2(self):
        self.assertIn("(slurm, mpi)", self.launch("pmi2", "srun", "--mpi=pmi2"))

    def test_srun_without_pmi_takes_gloo(self):
        self.assertIn("(slurm, gloo)", self.launch("no-pmi", "srun"))


class OpenMpi(unittest.TestCase):
    def test_srun_with_pmix(self):
        loopback = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,vader"}
        command = ["srun", "--mpi=pmix", "-n", "2", M3D, "run", *arguments("pmix", FEW_STEPS)]
        self.assertIn("(slurm, mpi)", output(*command, env=os.environ | loopback))
        self.assertEqual(losses("pmix"), losses("short"))


class Quotas(unittest.TestCase):
    @unittest.skipIf(len(os.sched_getaffinity(0)) < 2, "one core gives one thread anyway")
    def test_a_quota_of_one_core_gives_one_thread(self):
        """Only this process sees the quota, on a file system that covers the real one."""
        limited = script(
            "limited.sh",
            """for top in $(findmnt --noheadings --list --types cgroup,cgroup2 --output TARGET); do
              mount -t tmpfs none "$top"
              echo 100000 | tee "$top"/cpu.cfs_{quota,period}_us >/dev/null
            done
            exec "$@" """,
        )
        command = [M3D, "run", *arguments("limited", FEW_STEPS, "run.threads=0")]
        self.assertIn("cpu (1 thread,", output("unshare", "--mount", limited, *command))
