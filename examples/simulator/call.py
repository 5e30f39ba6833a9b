"""Call kernels on the simulated device's own arrays: python call.py SELECTION"""

import sys

import numpy as np
from simulator.arrays import DeviceArray

import muster

random = np.random.default_rng(0)
mapped = muster.Manifest.load(plugins=["simulator"]).get("mapped")
for gemm in (muster.Caller(mapped), muster.Selection(sys.argv[1])):
    for _ in range(2):  # The second call has the same shapes at other addresses.
        a, weight = random.integers(-4, 5, (2, 8, 8)).astype("f4")
        out = np.empty((8, 8), "f4")
        gemm(DeviceArray(a), DeviceArray(weight.T), out=DeviceArray(out))
        np.testing.assert_array_equal(out, a @ weight.T)
    print(f"The {type(gemm).__name__} agrees with NumPy.")
