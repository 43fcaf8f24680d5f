"""Dense products, solves, transforms and sorts, one stage after another. Usage: algebra.py ROUNDS"""

import sys

import numpy as np

SIDE = 1800


def main() -> None:
    matrix = np.random.default_rng(7).random((SIDE, SIDE))
    stages = [
        lambda: matrix @ matrix.T.copy(),
        lambda: np.linalg.solve(matrix, matrix[:, :400]),
        lambda: np.fft.rfft2(matrix),
        lambda: np.sort(matrix[: SIDE // 2]),
    ]
    for stage in stages:
        for _ in range(int(sys.argv[1])):
            print(f"{np.abs(stage()[0]).sum():.5g}", flush=True)


if __name__ == "__main__":
    main()
