"""The compiled loop: what it shows a monitor, how it ends, and that it leaves the GIL alone."""

import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal

from fastml._core.lbfgs import LBFGS, Curvature
from fastml._core.objectives import WithSmallMetrics
from fastml._core.threads import threads
from fastml._numerics.optimize import objective
from fastml._numerics.optimize.objective import TripletObjective
from fastml._numerics.optimize.solvers import Stopping, descend, lbfgs
from fastml._numerics.optimize.triplets import Loss, fixed_graph
from fastml._numerics.products import Features

KINDS = ["linear", "fisher", "chi2", "kernel", "local"]


def problem(kind, n=300, d=12):
    """The objective of each kind of large-margin learner, and a start."""
    rng = np.random.default_rng(0)
    F = reference.distributions(rng, n, d)
    graph = fixed_graph(rng.integers(n, size=(n, 3)), rng.integers(n, size=(n, 8)))
    if kind in ("fisher", "chi2"):
        loss = TripletObjective(Features(F), graph, Loss(kind, 0.1, 0.1))
        return objective.by_roots(loss), rng.uniform(0.2, 1, (d, 5))
    mixing = rng.random((n, 2)) if kind == "local" else None
    loss = TripletObjective(Features(F), graph, Loss("sqeuclidean", 1.0, 0.1), mixing)
    if kind == "local":
        return WithSmallMetrics(loss, 0.01), rng.normal(size=(d, 2 * d))
    start = rng.normal(size=(d, 5))
    return (objective.penalized(loss, np.eye(d), start) if kind == "kernel" else loss), start


@pytest.mark.parametrize("kind", KINDS)
def test_python_objectives_and_iterators_take_the_same_steps(kind):
    loss, start = problem(kind)
    rule = Stopping(300, 1e-3)
    expected = descend(lbfgs(loss, start), rule)
    assert 5 < len(expected.history) < 300
    for steps in (lbfgs(lambda x: loss(x), start), (step for step in lbfgs(loss, start))):
        found = descend(steps, rule)
        assert found[1:] == expected[1:]
        assert_array_equal(found.point, expected.point)


def test_a_monitor_sees_each_iteration_keeps_its_points_and_can_stop():
    (loss, start), seen = problem("linear"), []

    def monitor(*arguments):
        seen.append(arguments)
        return len(seen) == 6

    found = descend(lbfgs(loss, start), Stopping(100, 0.0, monitor).after(10).showing(np.negative))
    assert found.status == "stopped"
    assert [(number, value) for number, value, _ in seen] == list(enumerate(found.history, 10))[1:]
    assert [loss(-point())[0] for *_, point in seen] == found.history[1:]
    assert_array_equal(seen[-1][2](), -found.point)


def test_errors_in_an_objective_or_a_monitor_come_through():
    def failing(x):
        return 1 / int(x[0] == 1), x

    with pytest.raises(ZeroDivisionError):
        descend(lbfgs(failing, np.ones(3)), Stopping(9, 0.0))
    with pytest.raises(ZeroDivisionError):
        descend(lbfgs(*problem("linear")), Stopping(9, 0.0, lambda *_: 1 / 0))
    with pytest.raises(ValueError, match="cannot use"):
        descend(lbfgs(lambda x: (1.0, x if x[0] == 1 else x[:2]), np.ones(3)), Stopping(9, 0.0))


@pytest.mark.parametrize(
    ("rule", "n_values", "status"),
    [
        (Stopping(0, 0.0), 1, "max_iter"),
        (Stopping(700, 0.0), 701, "max_iter"),
        (Stopping(10**30, 0.0), 900, "converged"),
        (Stopping(700, 0.0101), 105, "converged"),
        (Stopping(700, 0.0101, patience=2), 204, "converged"),
        (Stopping(150, 0.0101, patience=2), 151, "converged"),
    ],
)
def test_the_rule_ends_a_stream_where_it_says(rule, n_values, status):
    # The last five of the values 1, 1 / 2 ... 1 / n gain a share of 1 / (n - 5) each.
    found = descend(((np.zeros(1), 1 / n) for n in range(1, 901)), rule)
    assert (len(found.history), found.status) == (n_values, status)


def test_a_descent_ends_at_the_first_point_beyond_its_radius():
    loss, start = problem("linear")
    steps = LBFGS(loss, start, Curvature(start, 8), 0.5)
    distances = [np.linalg.norm(x - start) for x, _ in steps]
    assert max(distances[:-1]) <= 0.5 < distances[-1] <= 0.75
    assert steps.has_left


@pytest.mark.parametrize("size", [1, 37, 5000])
def test_the_direction_is_that_of_the_bfgs_updates(rng, dtype, size):
    def times_inverse_hessian(v, pairs, scale):
        if not pairs:
            return scale * v
        *older, (s, y) = pairs
        inner = times_inverse_hessian(v - y * (s @ v) / (s @ y), older, scale)
        return inner + s * (s @ v - y @ inner) / (s @ y)

    zero, bend, pairs = np.zeros(size, dtype), rng.uniform(1, 9, size).astype(dtype), []
    curvature = Curvature(zero, 3)
    for s, gradient in rng.normal(size=(7, 2, size)).astype(dtype):
        curvature.record(zero, s, zero, y := bend * s)
        curvature.record(zero, s, zero, -s)  # refused
        pairs.append((s.astype(float), y.astype(float)))
        expected = -times_inverse_hessian(gradient.astype(float), pairs[-3:], s @ y / (y @ y))
        assert_allclose(curvature.direction(gradient), expected, atol=reference.tolerance(dtype))


@pytest.mark.parametrize("kind", KINDS)
def test_threads_change_no_bit(kind):
    loss, start = problem(kind, 3000, 60 if kind == "local" else 900)
    found = []
    for n_threads in (1, 3):
        with threads(n_threads):
            found.append(descend(lbfgs(loss, start), Stopping(4, 0.0)).point)
    assert_array_equal(*found)


@pytest.mark.parametrize("kind", KINDS)
def test_the_loop_goes_on_while_another_thread_holds_the_gil(kind):
    loss, start = problem(kind)
    curvature, counts = Curvature(start, 8), []
    next(steps := lbfgs(loss, start, curvature))
    gate, interval = threading.Lock(), sys.getswitchinterval()

    def hold():  # it gets the GIL when the loop lets go of it, and then never gives it up
        with gate:
            for _ in range(10**8):
                if curvature.count == 8:
                    break
            counts.append(curvature.count)

    holder = threading.Thread(target=hold)
    sys.setswitchinterval(1000)
    try:
        with gate:
            holder.start()
        descend(steps, Stopping(30, 0.0))
        holder.join()
    finally:
        sys.setswitchinterval(interval)
    assert counts == [8]


@pytest.mark.skipif(sys.platform != "linux", reason="needs signals")
def test_ctrl_c_ends_a_descent_that_calls_no_python():
    code = """if True:
        import signal, numpy as np
        from fastml._core.lbfgs import Curvature
        from fastml._core.threads import threads
        from fastml._numerics.optimize import objective, solvers, triplets
        from fastml._numerics.products import Features
        rng = np.random.default_rng(0)
        graph = triplets.fixed_graph(*rng.integers(3000, size=(2, 3000, 5)))
        F, A = rng.normal(size=(3000, 300)) * np.geomspace(1, 1e-4, 300), np.eye(300)
        loss = objective.TripletObjective(Features(F), graph, triplets.Loss("sqeuclidean", 1, 0.1))
        curvature = Curvature(A, 200)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with threads(None):
            next(steps := solvers.lbfgs(loss, A, curvature))
            signal.setitimer(signal.ITIMER_REAL, 0.01)
            try:
                solvers.descend(steps, solvers.Stopping(300, 0.0))
            finally:
                print(curvature.count)
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=99)
    assert done.returncode == -signal.SIGINT
    assert int(done.stdout) < 150
