"""Running a task's pod, for `rpctl run` and for an apply alike."""
