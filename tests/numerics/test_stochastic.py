import math
import pickle

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from fastml._numerics.optimize.solvers import Stopping, descend
from fastml._numerics.optimize.stochastic import Adam, adam, falling_rates


def noisy_bowl(point, rng):
    gap = point - 1
    return float((gap**2).sum()), 2 * gap + rng.normal(size=point.shape)


def test_steps_follow_the_published_rule(rng, dtype):
    x = rng.normal(size=(101, 97))
    optimizer, mean, square = Adam(x.astype(dtype), 0), 0, 0
    for step, gradient in enumerate(rng.normal(size=(5, *x.shape)), start=1):
        optimizer.step(gradient, 0.1)
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        x -= 0.1 * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
    assert_allclose(optimizer.point, x, rtol=0, atol=1e-5 if dtype == np.float32 else 1e-12)


def test_falling_rates_average_the_noise_away():
    steps = adam(noisy_bowl, Adam(np.zeros((4, 3)), 0), falling_rates(0.1, 1000), 100)
    solution = descend(steps, Stopping(max_iter=10, tol=-math.inf))
    assert len(solution.history) == 11
    assert_allclose(solution.point, 1, atol=0.15)


def test_a_stream_resumes_where_it_stopped():
    whole, halves = Adam(np.zeros((4, 3)), 0), Adam(np.zeros((4, 3)), 0)
    whole.run_on_stream(noisy_bowl, 0.1, 20)
    for _ in range(2):
        halves = pickle.loads(pickle.dumps(halves))
        halves.run_on_stream(noisy_bowl, 0.1, 10)
    assert_array_equal(halves.point, whole.point)
