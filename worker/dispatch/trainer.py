"""Starting the process that meta-trains, so that long jobs never hold up adaptation."""

import os
import subprocess
import sys

from kshot.runtime.settings import Settings


class Trainer:
    """At most one process at a time, which ends when this one does."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        if self.process and self.process.poll() is None:
            return
        given = self.settings.model_dump(mode="json", exclude_none=True)
        given.setdefault("threads", max(1, (os.cpu_count() or 1) // 2))
        environment = {f"KSHOT_{name.upper()}": str(value) for name, value in given.items()}
        # -P keeps the current folder, which may hold a user's models.py, off the import path.
        command = [sys.executable, "-P", "-m", "kshot.worker.jobs.train"]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, env=os.environ | environment
        )
