"""Reads a `forward` as a syntax tree, and compiles a changed one. The tree shows the branches that no sample
input takes."""

import ast
import inspect
import types
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]

# Their wrappers rename a keyword, checkpoint a block or choose a rotary kernel, and read no input or result.
_HARMLESS_WRAPPERS = ("transformers.utils.deprecation.", "transformers.modeling_layers.", "kernels.")


def parse(forward: Any) -> ast.FunctionDef | None:
    """The function's tree, unless it has a closure or an unknown wrapper, or differs from its source."""
    while hasattr(forward, "__wrapped__"):
        if not _only_passes_on(forward):
            return None
        forward = forward.__wrapped__
    if not isinstance(forward, types.FunctionType) or forward.__closure__:
        return None
    try:
        lines, first = inspect.getsourcelines(forward)
        tree = ast.parse("if True:\n" + "".join(lines)).body[0].body[0]  # type: ignore[attr-defined]
    except (OSError, SyntaxError):
        return None
    if not isinstance(tree, ast.FunctionDef) or len(tree.args.args) < 2 or tree.args.args[0].arg != "self":
        return None
    ast.increment_lineno(tree, first - 2)
    ours, theirs = _code(tree, forward), forward.__code__
    return tree if (ours.co_names, ours.co_varnames) == (theirs.co_names, theirs.co_varnames) else None


def _only_passes_on(wrapper: Any) -> bool:
    if not isinstance(wrapper, types.FunctionType):
        return False
    calls_it = any(cell.cell_contents is wrapper.__wrapped__ for cell in wrapper.__closure__ or ())  # type: ignore[attr-defined]
    return calls_it and f"{wrapper.__globals__.get('__name__')}.".startswith(_HARMLESS_WRAPPERS)


def _code(tree: ast.FunctionDef, forward: Any) -> types.CodeType:
    module = ast.fix_missing_locations(ast.Module([tree], []))
    constants = compile(module, forward.__code__.co_filename, "exec", dont_inherit=True).co_consts
    return next(each for each in constants if isinstance(each, types.CodeType) and each.co_name == tree.name)


def build(tree: ast.FunctionDef, forward: Any) -> Function:
    """The changed function, which takes `self, _fusion, _norm, _residual` first."""
    if inner := getattr(forward, "__wrapped__", None):
        new = build(tree, inner)
        cells = tuple(
            types.CellType(new) if cell.cell_contents is inner else cell for cell in forward.__closure__
        )
        return types.FunctionType(forward.__code__, forward.__globals__, tree.name, None, cells)
    tree.args.posonlyargs = [ast.arg(name) for name in ("self", "_fusion", "_norm", "_residual")]
    del tree.args.args[0]
    function = types.FunctionType(_code(tree, forward), forward.__globals__, tree.name, forward.__defaults__)
    function.__kwdefaults__ = forward.__kwdefaults__
    return function


def statement(text: str, at: ast.stmt) -> Any:
    """New code, which tracebacks show at the line of `at`."""
    node = ast.parse(text).body[0]
    for each in ast.walk(node):
        ast.copy_location(each, at)
    return node


def child_called(node: ast.AST | None) -> str | None:
    """`name`, for the call `self.name(...)`."""
    match node:
        case ast.Call(func=ast.Attribute(value=ast.Name(id="self"), attr=name)):
            return name
    return None


def sole_argument(node: ast.AST | None) -> ast.expr | None:
    match node:
        case ast.Call(args=[argument], keywords=[]) if not isinstance(argument, ast.Starred):
            return argument
    return None


def name_of(node: ast.AST | None) -> str | None:
    return node.id if isinstance(node, ast.Name) else None


def mentions(node: ast.AST, name: str) -> list[ast.Name]:
    return [each for each in ast.walk(node) if isinstance(each, ast.Name) and each.id == name]


def first_parameter(forward: Any) -> str:
    return list(inspect.signature(forward).parameters)[1]
