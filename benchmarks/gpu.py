"""Time skufldl on a GPU against plain PyTorch there, and check it against NumPy."""

import argparse
import multiprocessing
import os
import subprocess
import sys
import warnings

os.environ["SCIPY_ARRAY_API"] = "1"

import sklearn
import torch
from sklearn.exceptions import ConvergenceWarning

from benchmarks import page
from benchmarks.peers import ufldl
from benchmarks.races import device
from skufldl import SparseCoder, TopographicSparseCoder

GOAL = 2
# Together these hold a whole run to eight minutes.
SECONDS_PER_JOB, SECONDS_FOR_TESTS = 50, 120
JOBS = {
    "small-autoencoder": (device.autoencoder, 8, 10_000, 25),
    "autoencoder": (device.autoencoder, 16, 200_000, 400),
    "dictionary": (device.coder, SparseCoder, 512, 0.3, None),
    "map": (device.coder, TopographicSparseCoder, 256, 0.04, ufldl.torus_groups(16)),
    "topk": (device.topk, 4096, 32),
    "zca": (device.whitening,),
    "convolution": (device.convolutional_features,),
}


def run(name, bench):
    race, *settings = JOBS[name]
    warnings.simplefilter("ignore", ConvergenceWarning)  # Runs are cut short by design.
    with sklearn.config_context(array_api_dispatch=True):
        for result in race(bench, *settings):
            print(*page.race_rows([result], GOAL), flush=True)


def run_in_time(names, bench):
    """Run the jobs in a process that can be stopped. Tell whether all ended in time."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        for place, name in enumerate(names, 1):
            try:
                pool.apply_async(run, (name, bench)).get(SECONDS_PER_JOB * bench.shrink)
            except multiprocessing.TimeoutError:
                pool.terminate()
                print(f"{name} was stopped after {SECONDS_PER_JOB} s.", flush=True)
                run_in_time(names[place:], bench)
                return False
        pool.close()
        pool.join()
    return True


def passes_tests():
    command = sys.executable, "-m", "pytest", "-q", "tests/test_devices.py"
    on_gpu = "-k", "cuda or cupy"
    return not subprocess.call([*command, *on_gpu], timeout=SECONDS_FOR_TESTS)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"of {', '.join(JOBS)}; default: all")
    parser.add_argument("--quick", action="store_true", help="tiny races on the CPU")
    arguments = parser.parse_args()
    if unknown := set(arguments.jobs) - set(JOBS):
        parser.error(f"there is no job {', '.join(unknown)}")
    if not (arguments.quick or torch.cuda.is_available()):
        parser.error("PyTorch finds no GPU; --quick tries the races on the CPU")

    bench = device.Bench("cpu", 200) if arguments.quick else device.Bench("cuda")
    name = "The CPU" if arguments.quick else torch.cuda.get_device_name()
    print(f"{name} with PyTorch {torch.__version__}\n")
    print(*page.header(*page.RACE_COLUMNS), sep="\n", flush=True)
    is_sound = run_in_time(arguments.jobs or list(JOBS), bench)
    if not (arguments.quick or arguments.jobs):
        is_sound &= passes_tests()
    sys.exit(not is_sound)


if __name__ == "__main__":
    main()
