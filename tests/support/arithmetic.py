"""Correct kernels whose arithmetic is simulated one rounding at a time. It shares no code with a checker."""

import ast
import functools
import itertools
import math

import numpy as np

import muster
from muster import DType
from muster.model import epilogues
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


def products(testbed, factors):
    """Every term of every sum, along the first axis."""
    case, computation = testbed.case, testbed.contract.computation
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
    if numerics.sum_dtype:
        return rounded(total, numerics.sum_dtype.number, numerics.rounding == "toward_zero")
    return total


def finished(testbed, variables, rng, truncates):
    """The epilogue's own text, evaluated with one rounding for each operation and inexact functions."""
    numerics, name = testbed.contract.numerics, testbed.contract.computation.epilogue
    text = (
        "alpha * acc"
        if name == "linear_combination" and testbed.case.beta == 0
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


def stored(testbed, x):
    numerics, dtype = testbed.contract.numerics, testbed.contract.computation.output.dtype
    x = np.stack([x.real, x.imag][: dtype.parts], axis=-1)
    x = rounded(x, dtype.number, numerics.rounding == "toward_zero")
    if numerics.overflow == "saturate" or dtype is DType.e2m1:
        x = np.clip(x, dtype.number.min, dtype.number.max)
    return values.from_bits(
        dtype, values.to_bits(dtype, x.astype(np.int64) if dtype.number.is_integer else x)
    )


def simulate(testbed, rng, lose=None):
    truncates = rng.random() < 0.5
    operands = {name: values.joined(values.generate(b)) for name, b in testbed.buffers.items() if b.fill}
    with np.errstate(all="ignore"):
        for tensor in testbed.contract.computation.inputs:
            if tensor.dtype is DType.tf32 and tensor not in testbed.contract.computation.epilogue_inputs:
                operands[tensor.name] = rounded(operands[tensor.name], DType.tf32.number, truncates)
        terms = terms_of(testbed, operands, rng, truncates)
        if lose is not None:
            terms = terms * (np.arange(len(terms)) != lose)[:, None, None, None]
        variables = operands | {
            "acc": summed(testbed, terms, rng, truncates),
            "alpha": testbed.case.alpha,
            "beta": testbed.case.beta,
        }
        return stored(testbed, finished(testbed, variables, rng, truncates))
