"""Whether a worker that lives through a whole run grows in memory or in open files."""

from statistics import median

import psutil

from tools.chaos.checker import Violation

#: What may be added between the run's second quarter and its last, by the heap's ebb and flow.
SLACK = {"MiB": 5, "files": 10}


def sample(pid):
    """Its memory without mapped files, whose pages come and go with the system's cache."""
    process = psutil.Process(pid)
    memory = process.memory_info()
    return {"MiB": (memory.rss - memory.shared) / 2**20, "files": process.num_fds()}


def early_and_late(samples, measure):
    """Return the medians of the second quarter, when pools and caches are full, and the last."""
    quarter = len(samples) // 4
    return [
        median(each[measure] for each in part)
        for part in (samples[quarter : 2 * quarter], samples[-quarter:])
    ]


def check_growth(samples_by_worker):
    violations = []
    for worker, samples in samples_by_worker.items():
        for measure, slack in SLACK.items():
            early, late = early_and_late(samples, measure)
            if late > early + slack:
                detail = f"it grew from {early:.0f} to {late:.0f} {measure}"
                violations.append(Violation("no growth", worker, detail))
    return violations
