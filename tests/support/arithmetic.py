"""Correct kernels whose arithmetic is simulated one rounding at a time. It shares no code with a checker."""

import ast
import functools
import itertools
import math

import numpy as np

import muster
from muster import DType
from muster.model import epilogues
from muster_sweep.cases.small_numbers import subtracts_zero_first
from muster_sweep.checks import values
from muster_sweep.checks.allocator import Allocator


@functools.cache
def allocator():
    backend = muster.Manifest().plugins.backends["host"]
    device = backend.devices()[0]
    return Allocator(backend.open(device), device, 0, 1 << 32)


def rounded(x, number, truncates, bits=None):
    if np.iscomplexobj(x):
        return rounded(x.real, number, truncates, bits) + 1j * rounded(x.imag, number, truncates, bits)
    if number.is_integer:
        return np.trunc(x) if truncates else np.rint(x)
    spacing = np.ldexp(1.0, np.maximum(np.frexp(x)[1] - 1, number.min_exponent) - (bits or number.precision))
    x = (np.trunc if truncates else np.rint)(x / spacing) * spacing
    return np.where(abs(x) > number.max, np.copysign(np.inf, x), x)


def ids_of(testbed):
    """The group of each plane and row of the results."""
    case, computation = testbed.case, testbed.contract.computation
    if not computation.groups:
        return np.repeat(np.arange(case.batch)[:, None], case.m, axis=1)
    return np.frombuffer(testbed.group_ids, np.int32).reshape(testbed.result_shape[:2])


def products(testbed, factors):
    """Every term of every sum, along the first axis."""
    case, computation = testbed.case, testbed.contract.computation
    if computation.shares_rows:
        ids, (a, b) = ids_of(testbed)[0], factors
        rows = np.repeat(a[0], computation.groups.top_k, axis=0)
        return np.einsum("rk,rkn->krn", rows, b[ids % len(b)])[:, None]
    if len(factors) == 2:
        a, b = (np.broadcast_to(factor, (case.batch, *factor.shape[1:])) for factor in factors)
        return np.einsum("zmk,zkn->kzmn", a, b)
    depth = case.size(computation.operation.summed)
    a = np.broadcast_to(factors[0], (case.batch * depth, case.m, case.n))
    return np.moveaxis(a.reshape(case.batch, depth, case.m, case.n), 1, 0)


def parts_by_element(factor, operands):
    """A factor's scale, zero point and offset, each repeated over its block."""
    stored, quantization = operands[factor.name], factor.quantization
    parts = {"scale": 1.0, "zero": float(quantization.constant_zero if quantization else 0), "offset": 0.0}
    for part in quantization.matrices if quantization else ():
        matrix = operands[f"{part}_{factor.name}"]
        for axis, size in enumerate(quantization.block, 1):
            length = stored.shape[axis]
            matrix = np.repeat(matrix, length if isinstance(size, str) else size, axis)
            matrix = np.take(matrix, range(length), axis)
        parts[part] = matrix
    return [part + np.zeros(stored.shape) for part in parts.values()]


def terms_of(testbed, operands, rng, truncates):
    """A kernel dequantises its factors first, in one of two ways, or multiplies everything out."""
    computation, narrowed = testbed.contract.computation, testbed.contract.numerics.operand_dtype
    acc = computation.acc.number

    def held(x, number=narrowed.number if narrowed else acc):
        return rounded(x, number, truncates)

    if not computation.is_quantized:
        return products(
            testbed, [held(operands[f.name]) if narrowed else operands[f.name] for f in computation.factors]
        )
    factors = [(operands[f.name], *parts_by_element(f, operands)) for f in computation.factors]
    if subtracts_zero_first(testbed.contract):
        factors = [
            (q - z, s, 0 * z, o)
            if factor.quantization and factor.quantization.constant_zero
            else (q, s, z, o)
            for factor, (q, s, z, o) in zip(computation.factors, factors, strict=True)
        ]
    way = rng.integers(3)
    if way == 0:
        return products(
            testbed, [held(held(held(held(q) - held(z)) * held(s)) + held(o)) for q, s, z, o in factors]
        )
    if way == 1:
        ready = [
            held(held(held(q) * held(s)) + held(held(o) - held(held(z) * held(s)))) for q, s, z, o in factors
        ]
        return products(testbed, ready)
    addends = [[(held(q), s), (-z, s), (np.ones(q.shape), o)] for q, s, z, o in factors]
    terms = []
    for chosen in itertools.product(*addends):
        unscaled, scales = (held(products(testbed, own), acc) for own in zip(*chosen, strict=True))
        terms.append(unscaled * scales)
    return np.concatenate([term for term in terms if term.any()] or terms[:1])


def summed(testbed, terms, rng, truncates):
    numerics, acc = testbed.contract.numerics, testbed.contract.computation.acc.number
    order = rng.permutation(len(terms)) if rng.random() < 0.7 else np.argsort(terms.real.sum(axis=(1, 2, 3)))
    total = np.zeros(terms.shape[1:], terms.dtype)
    for indices in np.array_split(order, testbed.case.split_k):
        partial = np.zeros_like(total)
        for index in indices:
            partial = rounded(
                partial + rounded(terms[index], acc, truncates), acc, truncates, numerics.acc_bits
            )
        total = rounded(
            total + rounded(partial, numerics.partial.number, truncates), numerics.partial.number, truncates
        )
    return total


def combined(reduction, terms, add, held, rng):
    """Reduce along the first axis. A mean may divide before the sum or after it. A tie goes to any index."""
    if reduction == "mean":
        factor = 1 / np.float64(len(terms))
        is_whole = held(np.array(0.5)) != 0.5
        if is_whole or rng.random() < 0.5:
            return held(add(terms) * (factor if is_whole else held(factor)))
        return add(held(terms * held(factor)))
    if reduction == "norm2":
        return held(np.sqrt(add(held(terms * terms))))
    if reduction == "sum":
        return add(terms)
    keys = held({"min": -terms, "argmin": -terms, "amax": abs(terms)}.get(reduction, terms))
    best = keys.max(axis=0, initial=-np.inf)
    if reduction in ("argmax", "argmin"):
        return np.argmax((keys == best) * rng.uniform(1, 2, keys.shape), axis=0) if len(keys) else best
    return -best if reduction == "min" else best


def statistic(testbed, output, results, rng, truncates):
    number = testbed.contract.numerics.epilogue_dtype.number

    def held(x):
        return rounded(x, number, truncates)

    def add(terms):
        return functools.reduce(lambda x, y: held(x + y), rng.permutation(terms), np.zeros(terms.shape[1:]))

    if output.layout == "per_row":
        return combined(output.reduction, np.moveaxis(results, 2, 0), add, held, rng)[..., None]
    planes, ids = [], ids_of(testbed)
    for group in range(testbed.case.batch):
        plane, (rows,) = group % len(ids), np.nonzero(ids[group % len(ids)] == group)
        places = rows[:, None] * results.shape[2] + np.arange(results.shape[2])
        terms, places = results[plane, rows], rows if output.layout == "per_col" else places.ravel()
        found = combined(
            output.reduction, terms if output.layout == "per_col" else terms.reshape(-1, 1), add, held, rng
        )
        planes.append(places[found] if output.reduction.is_index and len(places) else found)
    return np.array(planes, float)[:, None]


def finished(testbed, variables, rng, truncates, formula=None):
    """The epilogue's own text, evaluated with one rounding for each operation and inexact functions."""
    numerics, name = testbed.contract.numerics, formula or testbed.contract.computation.epilogue
    text = (
        "alpha * acc"
        if name == "linear_combination" and "d0" not in variables
        else epilogues.NAMED.get(name, name)
    )

    def held(x):
        return rounded(np.asarray(x) * 1.0, numerics.epilogue_dtype.number, truncates)

    def inexact(x):
        return held(x * (1 + rng.uniform(-1, 1, np.shape(x)) * numerics.function_error / 4))

    def sigmoid(x):
        return held(1 / held(1 + inexact(np.exp(-x))))

    erf = np.vectorize(math.erf, otypes=[float])
    functions = {
        "min": np.minimum,
        "max": np.maximum,
        "abs": abs,
        "clamp": lambda x, low, high: np.minimum(np.maximum(x, low), high),
        "round": np.rint if truncates else lambda x: np.trunc(x + np.copysign(0.5, x)),
        "sqrt": lambda x: inexact(np.sqrt(x)),
        "rsqrt": lambda x: inexact(1 / np.sqrt(x)),
        "relu": lambda x: np.maximum(x, 0),
        "exp": lambda x: inexact(np.exp(x)),
        "tanh": lambda x: inexact(np.tanh(x)),
        "sigmoid": sigmoid,
        "silu": lambda x: held(x * sigmoid(x)),
        "gelu": lambda x: held(x / 2 * held(1 + inexact(erf(held(x * math.sqrt(0.5)))))),
        "gelu_tanh": lambda x: held(
            x / 2 * held(1 + inexact(np.tanh(held(math.sqrt(2 / math.pi) * held(x + 0.044715 * x**3)))))
        ),
    }
    operators = {
        ast.Add: np.add,
        ast.Sub: np.subtract,
        ast.Mult: np.multiply,
        ast.Div: np.divide,
        ast.Pow: np.power,
    }

    def evaluate(node):
        match node:
            case ast.Constant(value):
                return held(value)
            case ast.Name(variable):
                return held(variables[variable])
            case ast.UnaryOp(_, operand):
                return -evaluate(operand)
            case ast.BinOp(left, op, right):
                return held(operators[type(op)](evaluate(left), evaluate(right)))
            case ast.Call(ast.Name(function), arguments):
                return functions[function](*map(evaluate, arguments))
            case ast.IfExp(ast.Compare(left, [ast.Gt()], [right]), then, otherwise):
                return np.where(evaluate(left) > evaluate(right), evaluate(then), evaluate(otherwise))

    return evaluate(ast.parse(text, mode="eval").body)


def stored(testbed, x, dtype):
    numerics = testbed.contract.numerics
    x = np.stack([x.real, x.imag][: dtype.parts], axis=-1)
    x = rounded(x, dtype.number, numerics.rounding == "toward_zero")
    if numerics.overflow == "saturate" or dtype is DType.e2m1:
        x = np.clip(x, dtype.number.min, dtype.number.max)
    return values.from_bits(
        dtype, values.to_bits(dtype, x.astype(np.int64) if dtype.number.is_integer else x)
    )


def simulate(testbed, rng, lose=None):
    """What each output holds, by name."""
    computation, numerics = testbed.contract.computation, testbed.contract.numerics
    truncates = rng.random() < 0.5
    operands = {name: values.joined(values.generate(b)) for name, b in testbed.buffers.items() if b.fill}
    with np.errstate(all="ignore"):
        for tensor in testbed.contract.computation.inputs:
            if tensor.dtype is DType.tf32 and tensor not in testbed.contract.computation.epilogue_inputs:
                operands[tensor.name] = rounded(operands[tensor.name], DType.tf32.number, truncates)
        terms = terms_of(testbed, operands, rng, truncates)
        if lose is not None:
            terms = terms * (np.arange(len(terms)) != lose)[:, None, None, None]

        def reduced(reduction, terms):
            def held(x):
                return rounded(x, computation.acc.number, truncates)

            return combined(reduction, terms, lambda own: summed(testbed, own, rng, truncates), held, rng)

        if computation.reduction.is_index:
            return {"out": reduced(computation.reduction, terms)[..., None]}
        acc = reduced(computation.reduction, terms)
        if numerics.sum_dtype:
            acc = rounded(acc, numerics.sum_dtype.number, numerics.rounding == "toward_zero")
        variables = operands | {"acc": acc, "alpha": testbed.case.alpha, "beta": testbed.case.beta}
        if computation.gate:
            pair = (
                np.split(acc, 2, axis=2) if computation.gate == "halves" else (acc[..., ::2], acc[..., 1::2])
            )
            variables |= {"acc0": pair[0], "acc1": pair[1]}
        for d in computation.epilogue_inputs:
            if computation.shares_rows and d.has_batches and d.name in operands:
                variables[d.name] = operands[d.name][ids_of(testbed), 0]
        variables["result"], held = finished(testbed, variables, rng, truncates), {}
        for output in computation.outputs:
            x = np.broadcast_to(
                finished(testbed, variables, rng, truncates, output.value or "result"),
                (*ids_of(testbed).shape, testbed.case.n),
            )
            if output.is_broadcast:
                x = statistic(testbed, output, x, rng, truncates)
            elif output.reduction:
                x = reduced(output.reduction, abs(terms) if computation.reduction == "amax" else terms)
            held[output.name] = stored(testbed, x, output.dtype)
            if output.name == "out" and rng.random() < 0.5:
                variables["result"] = values.joined(held["out"])
        return held
