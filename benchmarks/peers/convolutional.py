"""Run alphacsc or SPORCO: ``python convolutional.py JOB_FILE RESULT_FILE``.

alphacsc needs NumPy below 2.3, so this file runs alone, in an environment of its own.
It leaves a list of times, each with the atoms learned or the codes found by then.
"""

import json
import sys
import time

import numpy as np

SETTINGS = {
    "learn": [
        ("alphacsc", {"tol": 0.1}),
        ("alphacsc", {"tol": 0.01}),
        ("sporco", {"dmethod": "cns"}),
        ("sporco", {"dmethod": "pgm"}),
    ],
    "code": [("alphacsc", {}), ("sporco", {"rho": 10}), ("sporco", {"rho": 100})],
}


class OutOfTimeError(Exception):
    pass


class Log:
    def __init__(self, patience):
        self.patience, self.start, self.points = patience, time.perf_counter(), []

    def keep(self, state):
        seconds = time.perf_counter() - self.start
        if not self.points or seconds > 1.1 * self.points[-1][0]:
            self.points.append((seconds, np.array(state(), np.float32)))
            self.start = time.perf_counter() - seconds  # Copying is not its work.
        if seconds > self.patience:
            raise OutOfTimeError


def learn_alphacsc(X, atoms, alpha, rank_one, log, tol):
    from alphacsc import learn_d_z_multi
    from alphacsc.utils.dictionary import get_D, get_uv

    def keep(encoder, _):
        found = encoder.D_hat
        log.keep(lambda: get_D(found, X.shape[1]) if rank_one else found)

    # It divides X by its deviation, and applies `reg` to that.
    learn_d_z_multi(
        X, len(atoms), atoms.shape[2], n_iter=10**6, n_jobs=2, reg=alpha / X.std(),
        rank1=rank_one, D_init=get_uv(atoms) if rank_one else atoms, solver_z="lgcd",
        solver_z_kwargs={"tol": tol}, raise_on_increase=False, verbose=0, callback=keep,
    )  # fmt: skip


def code_alphacsc(X, atoms, alpha, rank_one, log):
    from alphacsc.update_z_multi import update_z_multi

    for tol in 0.3 ** np.arange(12):
        log.start = time.perf_counter()
        codes = update_z_multi(
            X, atoms, alpha, solver="lgcd", solver_kwargs={"tol": tol}, n_jobs=2
        )[0]
        log.points.append((time.perf_counter() - log.start, codes.astype(np.float32)))
        if sum(seconds for seconds, _ in log.points) > log.patience:
            return


def learn_sporco(X, atoms, alpha, rank_one, log, dmethod):
    from sporco.dictlrn.cbpdndl import ConvBPDNDictLearn

    options = {
        "MaxMainIter": 10**6,
        "Callback": lambda _: log.keep(
            lambda: solver.getdict().reshape(atoms.T.shape).T
        ),
        "CBPDN": {"NonNegCoef": True, "rho": 50 * alpha + 0.5},
        "CCMOD": {"rho": 10.0} if dmethod == "cns" else {"Backtrack": backtracking()},
    }
    options = ConvBPDNDictLearn.Options(options, dmethod=dmethod)
    start, signals = (np.ascontiguousarray(a.T, np.float32) for a in (atoms, X))
    solver = ConvBPDNDictLearn(
        start, signals, alpha, options, dmethod=dmethod, dimK=1, dimN=1
    )
    solver.solve()


def backtracking():
    from sporco.pgm.backtrack import BacktrackStandard

    return BacktrackStandard()


def code_sporco(X, atoms, alpha, rank_one, log, rho):
    from sporco.admm.cbpdn import ConvBPDN

    def codes():
        found = solver.Y.reshape(X.shape[2], len(X), len(atoms)).transpose(1, 2, 0)
        return found[..., : X.shape[2] - atoms.shape[2] + 1]

    options = {"MaxMainIter": 10**6, "RelStopTol": 0, "NonNegCoef": True, "rho": rho}
    options = ConvBPDN.Options(
        options | {"FastSolve": True, "Callback": lambda _: log.keep(codes)}
    )
    given, signals = (np.ascontiguousarray(a.T, np.float32) for a in (atoms, X))
    solver = ConvBPDN(given, signals, alpha, options, dimK=1, dimN=1)
    solver.solve()


def main(job_file, result_file):
    job, results = np.load(job_file), {}
    task, rank_one = str(job["task"]), bool(job["rank_one"])
    for peer, settings in SETTINGS[task]:
        if rank_one and peer == "sporco":  # It has no such atoms.
            continue
        # The first run, on a little of the data, compiles and starts the workers.
        for X, patience in (
            (job["X"][..., :2000], 0),
            (job["X"], float(job["patience"])),
        ):
            log = Log(patience)
            try:
                globals()[f"{task}_{peer}"](
                    X, job["atoms"], float(job["alpha"]), rank_one, log, **settings
                )
            except OutOfTimeError:
                continue
        for seconds, state in log.points:
            results[json.dumps([peer, settings, seconds])] = state
    np.savez(result_file, **results)


if __name__ == "__main__":
    main(*sys.argv[1:])
