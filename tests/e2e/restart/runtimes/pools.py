"""Counts with a pool of workers of the kind that the argument names."""

import itertools
import multiprocessing
import sys
import time
from collections.abc import Callable
from pathlib import Path


def count(absolute: Callable[[list[int]], list[int]]) -> None:
    for number in itertools.count():
        assert absolute([-number] * 4) == [number] * 4
        print(number, flush=True)
        Path("ready").touch()
        time.sleep(0.005)
        if Path("go").exists():
            break
    print("ok")


if __name__ == "__main__":
    if sys.argv[1] == "joblib":
        from joblib import Parallel, delayed  # type: ignore

        count(lambda numbers: Parallel(n_jobs=2)(delayed(abs)(n) for n in numbers))
    else:
        with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
            count(lambda numbers: pool.map(abs, numbers))
