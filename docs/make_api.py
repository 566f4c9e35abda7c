"""Write api.md from the signatures and docstrings of the public names. `make docs` runs this.

It reads the sources, because a compiled module keeps neither the names of default values
nor the types of attributes.
"""

import ast
import copy
import inspect
import sys
import textwrap
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from actormpi import api
from actormpi.launcher import launch

PAGE = Path(__file__).with_name("api.md")
HEAD = """\
# API reference

<!-- `make docs` writes this page. Edit the docstrings instead. -->

Every name is on `actormpi`, which these pages import as `mpi`, except `actormpi.launcher.launch`.
`await` marks the calls that must be awaited, or else given [`.wait()`](blocking.md). `with` may
stand for any `async with`. [The guide](guide.md) shows how they fit together.
"""
SECTIONS = {
    "Starting": "run run_inprocess launch Session",
    "Communicators": "Comm CartComm GraphComm Group dims_create",
    "Requests and messages": "Call Request Persistent Message Status waitall waitany waitsome",
    "Reductions": "Op reduce_local",
    "Windows": "Window",
    "Tasks": "Executor",
    "Memory": "alloc attach_buffer detach_buffer flush_buffer iflush_buffer",
    "Errors": "MPIError ArgumentError ArgumentTypeError TruncationError CollectiveMismatchError "
    "DeadlockError RankFailedError RevokedError MPIWarning",
}
CONSTANTS = {
    "ANY_SOURCE ANY_TAG": "Wildcards for a receive or a probe.",
    "PROC_NULL": "A rank to which sends go nowhere, and from which receives return at once.",
    "TAG_UB": f"The largest tag, {api.TAG_UB}.",
    "SUM PROD MIN MAX LAND LOR LXOR BAND BOR BXOR MINLOC MAXLOC": "The predefined "
    "[operations](collectives.md#operations).",
    "REPLACE NO_OP": "Operations for [windows](windows.md#operations) only.",
    "BSEND_OVERHEAD": f"What a buffered message costs beyond its size: {api.BSEND_OVERHEAD} bytes.",
    "BUFFER_AUTOMATIC": "For `attach_buffer`: a buffer that grows as needed.",
}
PUBLIC: dict[str, Any] = {name: getattr(api, name) for name in api.__all__} | {"launch": launch}
CONSTRUCTED = (
    "Executor",
    "Group",
    "Op",
    "Status",
)  # The library makes the instances of the other classes.
# For the layers below the API.
INTERNAL = ("Op.admit", "Op.check", "Op.code", "Op.combine", "Op.kernel")

Function = ast.FunctionDef | ast.AsyncFunctionDef


@cache
def source_of(module: str) -> ast.Module:
    folder = Path(inspect.getfile(sys.modules[module])).parent
    return ast.parse((folder / f"{module.rpartition('.')[2]}.py").read_text("utf-8"))


def definition(thing: Any) -> Any:
    node: Any = source_of(thing.__module__)
    for name in thing.__qualname__.split("."):
        node = [child for child in node.body if getattr(child, "name", None) == name][-1]
    return node


def docstring(node: Any) -> str:
    """Return a docstring, less the signature with which that of a compiled class may begin."""
    text = ast.get_docstring(node, clean=False) or ""
    return inspect.cleandoc(text.rpartition("\n--\n\n")[2]).strip()


def call(name: str, function: Function) -> str:
    """Return a call as a user writes it, with the type of what comes back."""
    assert function.returns is not None
    parameters = copy.deepcopy(function.args)
    parameters.args = [parameter for parameter in parameters.args if parameter.arg != "self"]
    for node in ast.walk(parameters):
        if isinstance(node, ast.arg):
            node.annotation = None
    text, result = f"{name}({ast.unparse(parameters)})", ast.unparse(function.returns)
    if result.startswith("AbstractAsyncContextManager"):
        return f"async with {text}"
    if result.startswith("Call["):
        text, result = f"await {text}", result.removeprefix("Call[")[:-1]
    elif isinstance(function, ast.AsyncFunctionDef):
        text = f"await {text}"
    return text if result == "None" else f"{text} -> {result}"


def members(kind: type) -> Iterator[tuple[str, str, str]]:
    """Yield the name, usage and docstring of each member, up to the first public base."""
    lineage = [kind]
    for base in kind.__mro__[1:]:
        if base in PUBLIC.values() or not base.__module__.startswith("actormpi"):
            break
        lineage.insert(0, base)
    for node, after in (pair for k in lineage for pair in pairwise([*definition(k).body, None])):
        text = ast.literal_eval(after.value) if isinstance(after, ast.Expr) else ""
        match node:
            case ast.AnnAssign(ast.Name(name), annotation):
                yield name, f"{name}: {ast.unparse(annotation)}", text
            case ast.Assign([ast.Name(name)]):
                yield name, ast.unparse(node), text
            case ast.FunctionDef(name, _, _, [ast.Name("property"), *_], ast.expr() as returns):
                yield name, f"{name}: {ast.unparse(returns)}", docstring(node)
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) if name[0] != "_":
                yield name, call(name, node), docstring(node)


def entry(name: str) -> Iterator[str]:
    """Yield the paragraphs about one public function or class."""
    thing = PUBLIC[name]
    node = definition(thing)
    yield f"### {name}"
    if not isinstance(thing, type):
        yield f"`{call(name, node)}`"
    elif name in CONSTRUCTED:
        (constructor,) = (child for child in node.body if getattr(child, "name", "") == "__init__")
        yield f"`{call(name, constructor)}`"
    yield docstring(node)
    if not isinstance(thing, type):
        return
    bases = [
        base for base in thing.__mro__[1:] if base in (*PUBLIC.values(), ValueError, TypeError)
    ]
    if bases:
        yield "Derives from " + " and ".join(f"`{base.__name__}`" for base in bases) + "."
    listed = {
        member: (usage, text)
        for member, usage, text in sorted(members(thing), key=lambda row: "_buffer" in row[0])
        if member[0] != "_" and f"{name}.{member}" not in INTERNAL
    }
    if bare := [f"`{usage}`" for usage, text in listed.values() if not text]:
        yield f"Attributes: {', '.join(bare)}."
    for usage, text in listed.values():
        if text:
            yield f"- `{usage}`\n\n{textwrap.indent(text, '  ')}"


def page() -> str:
    groups = [*SECTIONS.values(), *CONSTANTS]
    if odd := PUBLIC.keys() ^ {name for names in groups for name in names.split()}:
        raise ValueError(f"{sorted(odd)} must be both public and listed in {__file__}.")
    contents = [
        f"| {title} | {', '.join(f'[{name}](#{name.lower()})' for name in names.split())} |"
        for title, names in SECTIONS.items()
    ]
    parts = [HEAD.strip(), "\n".join(["| Topic | Names |", "|---|---|", *contents])]
    for title, names in SECTIONS.items():
        parts += [f"## {title}", *(part for name in names.split() for part in entry(name))]
    rows = [f"| `{names.replace(' ', '`, `')}` | {text} |" for names, text in CONSTANTS.items()]
    parts += ["## Constants", "\n".join(["| Name | Meaning |", "|---|---|", *rows])]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
