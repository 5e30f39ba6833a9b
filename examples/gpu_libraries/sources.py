"""A library's Triton kernels and tuned configurations, read without importing the library.

Importing one takes its own release of PyTorch, and often a GPU. Its kernels need neither.
"""

import ast
import json
from types import SimpleNamespace

import triton
import triton.language as tl


def kernels(*files, **constants):
    """The `triton.jit` functions of these files, with nested ones and aliases, but no autotuners."""
    scope = {"__name__": files[-1].stem, "triton": triton, "tl": tl, **constants}
    for file in files:
        for node in ast.walk(ast.parse(file.read_text())):
            decorators = [getattr(call, "func", call) for call in getattr(node, "decorator_list", [])]
            if jit := [name for name in decorators if ast.unparse(name) == "triton.jit"]:
                node.decorator_list = jit
                exec(compile(ast.Module([node], []), file, "exec"), scope)
            match node:
                case ast.Assign(targets=[ast.Name(id=alias)], value=ast.Name(id=name), col_offset=0):
                    scope[alias] = scope.get(name)
    return SimpleNamespace(**scope)


def spread(configs, count):
    """At most `count` different configurations, evenly spaced from the smallest tile to the largest."""
    ordered = sorted({tuple(sorted(config.items())) for config in configs})
    if not ordered:
        raise ValueError("the library ships no such configuration; README.md names the releases that do")
    places = {round(i * (len(ordered) - 1) / max(count - 1, 1)) for i in range(count)}
    return [dict(ordered[place]) for place in sorted(places)]


def tuned(folder, pattern):
    """The entries of vLLM's or SGLang's tables, which map a count of rows to a configuration."""
    tables = (json.loads(file.read_text()) for file in folder.glob(pattern))
    return [entry for table in tables for entry in table.values() if isinstance(entry, dict)]
