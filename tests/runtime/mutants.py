"""A pytest plugin that removes each wait and each retain from the runtime in turn.

The mutants are found in the source, so a new wait needs a test that misses it. Each is applied in
a forked process, which runs the tests that reach the changed function until one fails.
"""

import ast
import gc
import os
import signal
import sys
import threading
import types
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol

import ferrule.runtime

FOLDER = Path(ferrule.runtime.__file__).parent
WAITS = {"wait", "wait_all", "wait_event", "_join", "barrier", "before_read", "before_write"}
WAITS |= {"synchronize_event", "synchronize_stream", "synchronize_context"}
WAITS |= {"drain", "drain_all", "drain_after", "_drain_unrecorded", "note_read", "note_write"}
RETAINS = ("outlives_device", "history.write", "history.reads[timeline]", "_watchers[id(mark)]")
# Calls that take what to wait for or to keep, and the positions of those arguments.
OPERANDS = {"scheduler.submit": (1, 2, 3), "retirement.defer": (0,)}
# Merging histories belongs to borrowing, and has its tests there.
SKIPPED_FUNCTIONS = {"absorb"}


def removals(node):
    """(part, source of its replacement) for each way to remove a wait or retain at `node`."""
    if isinstance(node, ast.Call):
        name = getattr(node.func, "attr", getattr(node.func, "id", None))
        method = ".".join(part.lstrip("_") for part in ast.unparse(node.func).split(".")[-2:])
        if name in WAITS:
            yield node, "[]"
        for index in OPERANDS.get(method, ()):
            if ast.unparse(node.args[index]) not in ("()", "[]"):
                yield node.args[index], "[]"
        for argument in node.args:  # A wait that is passed on, for someone else to call.
            if isinstance(argument, ast.Attribute) and argument.attr in WAITS:
                yield argument, "(lambda *_: [])"
    elif isinstance(node, ast.Assign):
        target, value = ast.unparse(node.targets[0]), ast.unparse(node.value)
        if target.endswith(RETAINS) and value != "False":
            yield node.value, "False"


def find_mutants():
    for path in [*sorted(FOLDER.glob("*.py")), FOLDER / "interop/external.py"]:
        tree = ast.parse(path.read_text())
        for top in tree.body:
            for function in top.body if isinstance(top, ast.ClassDef) else [top]:
                if isinstance(function, ast.FunctionDef) and function.name not in SKIPPED_FUNCTIONS:
                    for node in ast.walk(function):
                        for part, replacement in removals(node):
                            yield path, tree, function.name, part, replacement


def apply(path, tree, part, replacement, functions):
    class Replace(ast.NodeTransformer):
        def visit(self, node):
            if node is not part:
                return self.generic_visit(node)
            return ast.parse("\n" * (node.lineno - 1) + replacement, mode="eval").body

    def nested(code):
        yield code
        for constant in code.co_consts:
            if isinstance(constant, types.CodeType):
                yield from nested(constant)

    module = compile(Replace().visit(tree), str(path), "exec")
    codes = {(code.co_qualname, code.co_firstlineno): code for code in nested(module)}
    for function in functions:
        if function.__code__.co_filename == str(path):
            old = function.__code__
            if "<" not in old.co_qualname:
                function.__code__ = codes[old.co_qualname, old.co_firstlineno]


def passes(item):
    return not any(report.failed for report in runtestprotocol(item, log=False, nextitem=None))


def functions_reached(item):
    reached = set()

    def note(frame, event, argument):
        reached.add((frame.f_code.co_filename, frame.f_code.co_name))

    threading.settrace(note)
    sys.settrace(note)
    try:
        assert passes(item), f"{item.nodeid} fails without any mutation"
    finally:
        sys.settrace(None)
        threading.settrace(None)
    return reached


def shared_words(item, path, function):
    """Trying the likeliest tests first only saves time."""
    return sum(word[:5] in item.nodeid for word in (path.stem, *function.strip("_").split("_")))


def is_caught(mutant, reached, functions):
    path, tree, function, part, replacement = mutant
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) in (1, -signal.SIGALRM)
    status = 2  # A mutant that could not be applied is not caught.
    try:
        apply(path, tree, part, replacement, functions)
        items = [item for item in reached if (str(path), function) in reached[item]]
        status = 0
        for item in sorted(items, key=lambda item: -shared_words(item, path, function)):
            signal.alarm(5)
            if not passes(item):
                status = 1
                break
    finally:
        os._exit(status)


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session):
    reached = {item: functions_reached(item) for item in session.items}
    mutants = list(find_mutants())
    gc.unfreeze()  # Frozen objects are not listed.
    functions = [thing for thing in gc.get_objects() if type(thing) is types.FunctionType]
    gc.freeze()  # Or every child would copy the whole heap, just by collecting it.
    survivors = [mutant for mutant in mutants if not is_caught(mutant, reached, functions)]
    for path, _, function, part, _ in survivors:
        print(f"SURVIVED {path.name}:{part.lineno} {function}: {ast.unparse(part)}")
    print(f"{len(mutants) - len(survivors)} of {len(mutants)} mutants were caught")
    return True
