from pytest_muster import typed_tests

test_bias_relu = typed_tests(
    plugins=["acme"],
    epilogue="relu(alpha * acc + d0)",
    types=[("f32", "f32", "f32", "f32", "f32", "row", "col", "per_col", "row")],
    sizes=[(16, 32, 64), (33, 17, 5)],
)
