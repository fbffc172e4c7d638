"""`python -m wellhead.simulator.faults COUNT [FIRST]`: runs seeds on every core.

A seed that is run alone, and fails, is told with only the faults that it needs.
"""

import gc
import os
import sys
from functools import partial
from multiprocessing import Pool

from wellhead.simulator.faults.story import Broken, run_seed, shorten


def _problem(is_alone: bool, seed: int) -> str | None:
    try:
        run_seed(seed)
    except Broken as error:
        return str(shorten(seed, error) if is_alone else error)
    return None


def _prepare() -> None:
    """A seed's garbage is small, and looking for it among all the modules is not."""
    gc.freeze()
    gc.set_threshold(100_000)


def main() -> None:
    count, first = [*map(int, sys.argv[1:]), 0][:2] if len(sys.argv) > 1 else (100, 0)
    failed = 0
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else None
    with Pool(cores, _prepare) as pool:
        problems = pool.imap(partial(_problem, count == 1), range(first, first + count))
        for done, problem in enumerate(problems, 1):
            if problem:
                failed += 1
                print(problem, end="\n\n", flush=True)
            if done % 20 == 0 or done == count:
                print(f"{done - failed} passed, {failed} failed", flush=True)
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
