"""The stored form of a model: old files open, a stopped save leaves a whole model, and damage is refused."""

import hashlib
import json
import os
import random
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import paddle_dist as paddle
from paddle_dist import jit, nn
from paddle_dist.framework import saved_model
from paddle_dist.jit.translated import TranslatedLayer
from paddle_dist.static import InputSpec

GOLDEN = Path(__file__).parents[1] / "files" / "model1" / "model"
PROGRAM, TENSORS = (GOLDEN.with_suffix(suffix).read_bytes() for suffix in (".json", ".pdiparams"))


def test_a_model_of_version_1_gives_the_outputs_that_its_source_gave(device):
    """It has two paths, a train mode, autocast, tied weights, and each kind of argument."""
    model, recorded = jit.load(GOLDEN), np.load(GOLDEN.with_suffix(".npz"))
    for case in "one", "several", "training":
        outputs = model.train(case == "training")(recorded[f"{case}_x"])
        for at, (got, tolerance) in enumerate(zip(outputs, [1e-4, 1e-4, 3e-2], strict=True)):
            np.testing.assert_allclose(got.numpy(), recorded[f"{case}_{at}"], tolerance, tolerance)


def test_other_programs_read_both_files_and_they_name_no_folder(tmp_path):
    model = nn.Linear(2, 3)
    jit.save(model, tmp_path / "model", [InputSpec([None, 2])])
    np.testing.assert_array_equal(load_file(tmp_path / "model.pdiparams")["weight"], model.weight.numpy())
    text = (tmp_path / "model.json").read_text()
    assert json.loads(text)["version"] == 1 and "/" not in text


def test_a_program_that_an_editor_has_saved_again_still_opens():
    whole, spread = saved_model.serialized("", read(PROGRAM, TENSORS)), json.dumps(json.loads(PROGRAM), indent=2)
    for text in PROGRAM + b"\n", spread.replace("\n", "\r\n").encode("utf-8-sig"):
        assert saved_model.serialized("", read(text, TENSORS)) == whole
    with pytest.raises(ValueError, match="not a program in JSON and UTF-8"):
        read(spread.encode("utf-16"), TENSORS)


def test_paddle_load_gives_a_saved_models_state_dict(tmp_path):
    model = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1D(3))
    model.register_buffer("narrow", paddle.ones([3], "bfloat16"))
    model.register_buffer("scratch", paddle.ones([1]), persistable=False)
    model.register_forward_post_hook(lambda layer, inputs, y: y + layer.scratch)
    jit.save(model, tmp_path / "model", [InputSpec([None, 2])])
    arrays = {name: x.numpy() for name, x in model.state_dict().items()}
    np.testing.assert_equal(paddle.load(tmp_path / "model", return_numpy=True), arrays | {"narrow": [0x3F80] * 3})
    np.testing.assert_equal({name: x.numpy() for name, x in paddle.load(tmp_path / "model").items()}, arrays)
    with pytest.raises(ValueError, match="must not have the ending"):
        jit.load(tmp_path / "model.json")


@pytest.mark.parametrize("dtype", ["bool", "int8", "bfloat16", "float8_e5m2", "complex64", "complex128"])
def test_tensors_of_any_dtype_and_layout_come_back(dtype):
    tensors = {"t": paddle.arange(6.0).reshape([2, 3]).astype(dtype).T, "e": paddle.empty([0, 2], dtype)}
    model = saved_model.read_files("", *saved_model.serialized("", saved_model.SavedModel({}, tensors)), -1)
    for name, x in tensors.items():
        assert model.tensors[name].dtype == x.dtype
        np.testing.assert_array_equal(model.tensors[name].numpy(), x.numpy(), strict=True)


@pytest.mark.parametrize("renames", [0, 1])
def test_a_save_that_is_stopped_leaves_the_old_model_or_the_new(tmp_path, monkeypatch, renames):
    models, x, replace = [nn.Linear(2, 3), nn.Sequential(nn.Linear(2, 5), nn.Tanh())], paddle.ones([1, 2]), os.replace
    jit.save(models[0], tmp_path / "model", [x])
    allowed = iter(range(renames))

    def stopping(draft, target):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        return replace(draft, target)

    monkeypatch.setattr(os, "replace", stopping)
    with pytest.raises(KeyboardInterrupt):
        jit.save(models[1], tmp_path / "model", [x])
    assert jit.load(tmp_path / "model")(x).tolist() == models[renames](x).tolist()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.json", "model.pdiparams"]


def read(program, tensors):
    return saved_model.read_files("jit.load", program, tensors, -1)


def with_header(tensors, change):
    length = int.from_bytes(tensors[:8], "little")
    change(header := json.loads(tensors[8 : 8 + length]))
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + tensors[8 + length :]


def signed(document, tensors=TENSORS):
    """Files with the right checksums, whatever they say."""
    program = json.dumps(document).encode()
    digest = hashlib.sha256(program).hexdigest()
    return program, with_header(tensors, lambda header: header["__metadata__"].update(program_sha256=digest))


@pytest.fixture
def little_memory():
    """A reader that believes a size then fails with a MemoryError."""
    TranslatedLayer(read(PROGRAM, TENSORS))
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (used + (256 << 20), before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, before)


def test_damage_is_refused_or_changes_nothing(little_memory):
    rng, whole = random.Random(0), saved_model.serialized("", read(PROGRAM, TENSORS))
    for _ in range(400):
        files = [bytearray(PROGRAM), bytearray(TENSORS)]
        at = rng.randrange(len(file := rng.choice(files)))
        cut, new = rng.choice([(1, bytes([file[at] ^ 1 << rng.randrange(8)])), (len(file), b""), (0, b"0"), (3, b"")])
        file[at : at + cut] = new
        try:
            model = read(*map(bytes, files))
        except ValueError as error:
            assert str(error).startswith("jit.load: the buffer ")
        else:
            assert saved_model.serialized("", model) == whole


def places_in(tree):
    for key in tree if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ():
        yield tree, key
        yield from places_in(tree[key])


def test_tensors_that_declare_more_than_the_file_holds_are_refused(little_memory):
    rng, document = random.Random(0), json.loads(PROGRAM)
    stored = {name: entry for name, entry in document["tensors"].items() if isinstance(entry, list)}
    for _ in range(40):
        name, count = rng.choice(list(stored)), 2 ** rng.randrange(28, 63)

        def grow(header, name=name, count=count):
            """The program, the shape and all offsets agree, so only the file's length tells."""
            start, end = header[name]["data_offsets"]
            for entry in map(header.get, stored):
                entry["data_offsets"] = [at + (at >= end) * (start + count - end) for at in entry["data_offsets"]]
            header[name].update(dtype="U8", shape=[count])

        tensors = document["tensors"] | {name: [stored[name][0], "uint8", [count]]}
        with pytest.raises(ValueError, match=r"jit\.load: the buffer .*declares"):
            read(*signed(document | {"tensors": tensors}, with_header(TENSORS, grow)))


def test_a_program_that_is_written_wrongly_is_refused_or_is_one_that_can_be_built(little_memory):
    rng, refused, document = random.Random(0), 0, json.loads(PROGRAM)
    spoilt = [
        None,
        -1,
        2**40,
        2**70,
        1.5,
        "",
        "load",
        "__class__",
        [],
        [[]],
        {},
        {"value": 0},
        {"dict": [[0, None]]},
        True,
    ]
    for holder, key in rng.sample(list(places_in(document)), 150):
        before, holder[key] = holder[key], rng.choice(spoilt)
        try:
            model = TranslatedLayer(read(*signed(document)))
        except ValueError as error:
            assert str(error).startswith("jit.load: ")
            refused += 1
        else:
            model._new_server("forward", False)
        holder[key] = before
    assert refused > 75


CAPPED = """
import pathlib, resource, sys, paddle_dist as paddle
paddle.jit.load(sys.argv[1])
used = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (256 << 20),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
reached = []
sys.addaudithook(lambda event, args: event in ("open", "exec", "compile") and reached.append(str(args[0])))
for path in sys.argv[2:]:
    try:
        paddle.jit.load(path)
        print("loaded")
    except ValueError as error:
        print(error)
assert all(name.removesuffix(".json").removesuffix(".pdiparams") in sys.argv for name in reached), reached
"""


def test_absurd_files_take_little_memory_and_loading_opens_and_runs_nothing_else(tmp_path):
    def changed(change):
        document = json.loads(PROGRAM)
        change(document["functions"]["forward"]["programs"][0])
        return signed(document)

    def with_argument(argument, op="core.empty"):
        return changed(lambda program: program["nodes"][0].update(op=op, args=[argument, "float32", {"device": None}]))

    first, lists = next(iter(json.loads(PROGRAM)["tensors"])), b'{"a":[' + b"[]," * (5 << 20) + b"0]}"
    huge = with_header(TENSORS, lambda header: header[first].update(shape=[2**38], data_offsets=[0, 2**40]))
    names = dict.fromkeys(map(str, range(saved_model.MOST_TENSORS + 1)), first)
    cases = {
        "declares 1099511627776 bytes": (PROGRAM, huge),
        ".json' has up to": (lists, TENSORS),
        ".pdiparams' has up to": (PROGRAM, len(lists).to_bytes(8, "little") + lists),
        "tensors, which no saved model has": signed(json.loads(PROGRAM) | {"tensors": names}),
        "more memories than values": changed(lambda program: program.update(memories=[0] * 10**5)),
        "cannot be a dict's key": with_argument({"dict": [[at * (2**61 - 1), 0] for at in range(10)]}),
        "cannot reshape": with_argument({"array": ["float32", [2**40], ""]}),
        "no operator named 'jit.load'": with_argument("model", "jit.load"),
        "no operator named 'core.data_ptr'": with_argument(0, "core.data_ptr"),
        "loaded": with_argument([2**40]),  # No step of a program is made until it is called.
    }
    for at, files in enumerate(cases.values()):
        for suffix, content in zip((".json", ".pdiparams"), files, strict=True):
            (tmp_path / f"{at}{suffix}").write_bytes(content)
    command = [sys.executable, "-c", CAPPED, GOLDEN, *map(str, range(len(cases)))]
    lines = subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    for wanted, line in zip(cases, lines, strict=True):
        assert wanted in line


def test_files_that_declare_too_much_or_are_foreign_are_refused_by_name(tmp_path):
    document = json.loads(PROGRAM)
    unknown = PROGRAM.replace(b'"op":"conv2d"', b'"op":"load"')
    for files, message in [
        ((PROGRAM, (2**26).to_bytes(8, "little") + b"{}"), "declares 67108864 bytes"),
        ((PROGRAM, TENSORS + b"\0"), "just the tensors"),
        (signed(document | {"version": 2}), "upgrade paddle_dist"),
        (signed(json.loads(unknown)), "no operator named 'load'"),
        ((unknown, TENSORS), "different saves"),
        ((b'{"base_code": {"magic": "pir"}}', TENSORS), "PaddlePaddle's own"),
        ((b'{"a":' * 10**5, TENSORS), "is damaged"),
        ((b"{" + b" " * saved_model.LARGEST_PROGRAM, TENSORS), "is larger than"),
    ]:
        with pytest.raises(ValueError, match=message):
            read(*files)
    with pytest.raises(FileNotFoundError, match=r"nothing\.json"):
        jit.load(tmp_path / "nothing")
