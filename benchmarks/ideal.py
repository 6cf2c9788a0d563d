"""The ideal target's speed, with and without noise: `python -m benchmarks.ideal`.

Times are the processor's, summed over threads, so they stand for one thread.
"""

import time
import timeit
from functools import partial

import onespike
from benchmarks import shapes

NOISE = onespike.Noise(potential=0.1, threshold=0.1, temperature=0.01)
SAMPLES = {"dense": 10_000, "conv": 1000, "resnet": 100}


def main() -> None:
    print(
        f"{'':8}{'noise':>6}{'compile, s':>12}{'samples/s':>12}{'one sample, ms':>16}{'error':>10}"
    )
    for network, count in SAMPLES.items():
        model = getattr(shapes, network)()
        x, calibration = shapes.samples(model, count), shapes.samples(model, 300)
        for noise in (None, NOISE):
            start = time.process_time()
            program = onespike.compile(model, calibration, target="ideal", noise=noise)
            compiling = time.process_time() - start
            batch, single = (
                min(timeit.repeat(partial(program.run, rows), timer=time.process_time, number=1))
                for rows in (x, x[:1])
            )
            print(
                f"{network:8}{'yes' if noise else 'no':>6}{compiling:12.1f}{count / batch:12,.0f}"
                f"{single * 1e3:16.1f}{program.accuracy.error:10.0e}",
                flush=True,
            )


if __name__ == "__main__":
    main()
