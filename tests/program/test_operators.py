"""Saved models name these operators, so each stays, and takes what it took. Run this file to pin new ones."""

import ast
import inspect
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import paddle_dist as paddle
from paddle_dist import _core
from paddle_dist.framework import saved_model
from paddle_dist.program import operators
from paddle_dist.program.capture import Input, capture
from paddle_dist.program.running import Paths

PINNED = Path(__file__).parents[1] / "files" / "operators.txt"

# The core's functions that are no steps of a program. The tracer follows some, and refuses the rest on tensors.
NO_STEPS = """add_accumulated_hook add_grad_hook after_backward attach_function autocast_names await_prefetch axes_of
axis_in backward backward_id become begin_gpu_span begin_span choose_edges close_ledger compress_keys
count_rearrangement count_write cpu_instruction_set cpu_threads cuda_info data_ptr drop_refiller empty_cache end_span
exposed_data_ptr factorize fill_storage find_keys from_dlpack gpu_count gpu_properties graph_counts group_keys
has_refiller host_call integers is_grad_enabled is_recording item leaf_id leaves_behind ledger_account ledger_time
library_call memory_stats node_of number open_ledger pick_ranked place plan_counts prefetch read read_into
rearrangements rebind refill register register_count release_storage renewable_update renumber repeatable_modes
reset_peak_memory retain_grads run_owners run_recorded same_storage segment_of set_autocast set_check_finite
set_cpu_threads set_data set_deterministic set_grad_buffer set_grad_enabled set_interceptor set_least_compiled
set_refiller set_saved_hooks set_segment set_shape_only short_fourier split_keys start_trace stop_trace stream
synchronize tally tape_is_spent to_dlpack tolist traces_gpu update updates_asked updates_made
watch_conversions window_keys"""
# They take objects, and are reached only through public functions, which are steps.
BEHIND_PUBLIC = "max_pool resample viterbi"


def test_every_function_of_the_core_is_a_step_or_known_not_to_be():
    functions = {name for name in dir(_core) if inspect.isbuiltin(getattr(_core, name))}
    others = set(f"{NO_STEPS} {BEHIND_PUBLIC}".split())
    assert functions - others == operators.CORE, "add an op to program/operators.py, and anything else to NO_STEPS"


def parameters_of(function):
    bare = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    return [f"{'*' * (each.kind is each.KEYWORD_ONLY)}{each}" for each in bare]


def signatures():
    """The parameters of each operator. Keyword-only ones start with a star."""
    found = {name: [] for name in operators._OTHERS}
    stubs = ast.parse((Path(paddle.__file__).parent / "_core.pyi").read_text()).body
    declared = {node.name: node.args for node in stubs if isinstance(node, ast.FunctionDef)}
    rows = {target.id: node.value for node in stubs if isinstance(node, ast.Assign) for target in node.targets}
    for name in operators.CORE:
        arguments = declared.get(name) or declared[rows[name].id]
        names = [each.arg for each in (*arguments.posonlyargs, *arguments.args)]
        defaults = [""] * (len(names) - len(arguments.defaults)) + [f"={ast.unparse(x)}" for x in arguments.defaults]
        found[f"core.{name}"] = [*map(str.__add__, names, defaults), *(f"*{x.arg}=" for x in arguments.kwonlyargs)]
    for namespace in operators._NAMESPACES:
        for name in dir(import_module(f"paddle_dist.{namespace}".rstrip("."))):
            function = operators._public(f"{namespace}.{name}".lstrip("."))
            if isinstance(function, _core.Forms) and (path := operators.path_of(function)):
                found[path] = parameters_of(function)
    return found


def pinned():
    return {name: parameters for name, *parameters in (line.split("\t") for line in PINNED.read_text().splitlines())}


def test_each_operator_still_takes_the_calls_that_were_saved():
    now = signatures()
    assert sorted(now.keys() - pinned().keys()) == [], "pin new operators: python tests/program/test_operators.py"
    for name, before in pinned().items():
        function = operators.function_named(name)
        present = now[name] if name in now else parameters_of(function)
        ordered = [each for each in before if each[0] != "*"]
        assert present[: len(ordered)] == ordered and set(before) <= set(present), name
        assert all("=" in each for each in set(present) - set(before)), name


@pytest.mark.parametrize("name", ["load", "save", "seed", "from_dlpack", "core.read", "core.host_call", "os.system"])
def test_no_name_reaches_a_function_that_does_more_than_compute(name):
    with pytest.raises(ValueError, match="no operator named"):
        operators.function_named(name)


def test_every_op_of_the_table_gives_the_same_from_a_saved_program():
    from op_table import _listed, every_row

    rng = np.random.default_rng(0)
    for row in {row.name: row for row in every_row()}.values():
        dtype = "float32" if "float32" in row.dtypes else row.dtypes[0]
        inputs = [Input(f"x{at}", tuple(x.shape), x.dtype, x) for at, x in enumerate(row.draw(rng, dtype))]
        programs = capture(lambda *tensors, row=row: row.apply(row.function, tensors), inputs)
        files = saved_model.serialized("", saved_model.SavedModel({"f": saved_model.Function(inputs, programs)}))
        run, tensors = Paths(saved_model.read_files("", *files, -1).functions["f"].programs), row.draw(rng, dtype)
        paddle.seed(1)
        got = _listed(run([x.clone() for x in tensors], -1))
        paddle.seed(1)
        for x, wanted in zip(got, _listed(row.apply(row.function, tensors)), strict=True):
            np.testing.assert_array_equal(np.asarray(x), np.asarray(wanted), row.name)


if __name__ == "__main__":
    lines = sorted((signatures() | pinned()).items())
    PINNED.write_text("".join("\t".join([name, *parameters]) + "\n" for name, parameters in lines))
