"""A real daemon, with its log."""

import signal

from tests.support import wait_for
from watchd.scheduling import cron


def fire_due(project, time):
    """What a daemon that starts at that time queues."""
    times = cron.next_times(project, time)
    return [cron.fire(project, one, time) for one in project.settings.schedule if times[one.label] <= time]


class Daemon:
    def __init__(self, project, env=None):
        self.log = project.root.parent / f"daemon-{len(project.started)}.log"
        with self.log.open("w") as file:
            self.process = project.start("daemon", stdout=file, stderr=file, env=env)
        self.await_line("watching")

    def await_line(self, words):
        wait_for(lambda: words in self.log.read_text())

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        assert self.process.wait(90) == 0
        assert "Traceback" not in self.log.read_text()
