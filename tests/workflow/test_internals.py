"""The hooks into Snakemake's private parts."""

import threading

from snakemake.scheduling.job_scheduler import JobScheduler

from gxeflow.launch.internals import cancel_scheduler_timers, keep_one_scheduler_timer


def test_the_schedulers_rounds_leave_one_timer_between_them():
    class Workflow:
        scheduler = object.__new__(JobScheduler)

    def waiting():
        return sum(isinstance(one, threading.Timer) and not one.finished.is_set() for one in threading.enumerate())

    before = waiting()
    keep_one_scheduler_timer(Workflow)
    for _ in range(5):
        Workflow.scheduler._schedule_reevalutation(60)
    left = waiting()
    cancel_scheduler_timers()
    assert (left, waiting()) == (before + 1, before)
