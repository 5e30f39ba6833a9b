"""Call the selected kernel on NumPy's arrays."""

import numpy as np

import muster

linear = muster.Selection("selection.json")
random = np.random.default_rng(0)
weight, bias = random.standard_normal((64, 32), "f4"), random.standard_normal(64, "f4")

for m in (16, 100):  # The second was never timed, so it takes the nearest entry.
    x, out = random.standard_normal((m, 32), "f4"), np.empty((m, 64), "f4")
    linear(x, weight.T, bias, out=out)
    np.testing.assert_allclose(out, np.maximum(x @ weight.T + bias, 0), rtol=1e-4, atol=1e-4)
    print(f"m = {m}: {linear.which(x, weight.T, bias, out=out).name} agrees with NumPy")
