import dataclasses
import hashlib
import io
import os
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest
import safetensors.numpy

from streamseg.errors import ModelError
from streamseg.models.checkpoint import read_checkpoint
from streamseg.models.load import check_model, embedder_digest, load_embedder, load_segmentation
from tests.support import model_files

SAFETENSORS, ONNX, CHECKPOINT = "segmentation-3.0.safetensors", "segmentation-3.0.onnx", "pytorch_model.bin"
CAMPPLUS, RESNET = "campplus_cn_en_common.pt", "wespeaker-multimask-tail.safetensors"
MODEL_OF = {SAFETENSORS: "segmentation", ONNX: "segmentation", CHECKPOINT: "segmentation"}
MODEL_OF |= {CAMPPLUS: "campplus", RESNET: "resnet34"}


def arrays(weights):
    if isinstance(weights, np.ndarray):
        yield weights
    elif dataclasses.is_dataclass(weights) or isinstance(weights, tuple):
        for part in weights if isinstance(weights, tuple) else vars(weights).values():
            yield from arrays(part)


def as_onnx(tensors):
    initializers = [onnx.numpy_helper.from_array(array, name) for name, array in tensors.items()]
    return onnx.helper.make_model(onnx.helper.make_graph([], "weights", [], [], initializers)).SerializeToString()


def archive(pickled, storage=b""):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as members:
        members.writestr("archive/data.pkl", pickled)
        members.writestr("archive/data/0", storage)
    return out.getvalue()


def refusal(folder, name, data):
    """The message for a model file that holds `data`. It is one line, and names the file and a remedy."""
    (folder / name).write_bytes(data)
    with pytest.raises(ModelError) as caught:
        check_model(MODEL_OF[name], folder)
    message = str(caught.value)
    assert str(folder / name) in message and "Replace it" in message and "\n" not in message
    return message


@pytest.fixture
def tensors(models):
    return safetensors.numpy.load_file(models / SAFETENSORS)


@pytest.fixture
def contents(models, tensors):
    def read(name):
        if name == ONNX:
            return as_onnx(tensors)
        return (model_files.original_checkpoint() if name == CHECKPOINT else models / name).read_bytes()

    return read


@pytest.mark.parametrize("name", [ONNX, CHECKPOINT])
def test_every_form_of_segmentation_gives_the_same_weights(models, contents, tmp_path, name):
    (tmp_path / name).write_bytes(contents(name))
    for found, expected in zip(arrays(load_segmentation(tmp_path)), arrays(load_segmentation(models)), strict=True):
        np.testing.assert_array_equal(found, expected)


def test_the_published_onnx_file_has_finished_sinc_filters(models, tensors, tmp_path):
    """The file itself where the hub has served it, and else one with its layout."""
    expected = load_segmentation(models)
    folded = {name: value for name, value in tensors.items() if "filterbank" not in name and "Div" not in name}
    folded["/sincnet/conv1d.0/Concat_2_output_0"] = expected.sinc[:, None]
    (tmp_path / ONNX).write_bytes((models / ONNX).read_bytes() if (models / ONNX).exists() else as_onnx(folded))
    found = load_segmentation(tmp_path)
    np.testing.assert_allclose(found.sinc, expected.sinc, rtol=0, atol=2e-6)  # The export computed them in float32.
    assert all(map(np.array_equal, arrays(dataclasses.replace(found, sinc=expected.sinc)), arrays(expected)))


def test_generated_names_count_by_their_numbers_not_their_spelling(models, tensors, tmp_path):
    def renumbered(name):
        prefix, _, number = name.rpartition("_")
        # The numbers go from three digits to four.
        return f"{prefix}_{int(number) + 84}" if name.startswith("onnx::") else name

    (tmp_path / ONNX).write_bytes(as_onnx({renumbered(name): tensors[name] for name in reversed(tensors)}))
    assert all(map(np.array_equal, arrays(load_segmentation(tmp_path)), arrays(load_segmentation(models))))


def test_weights_are_as_backends_expect_them(models):
    for weights in (load_segmentation(models), load_embedder("campplus", models), load_embedder("resnet34", models)):
        found = {(array.dtype.name, array.flags.c_contiguous, array.flags.writeable) for array in arrays(weights)}
        assert found == {("float32", True, False)}


def test_a_warm_start_imports_nothing_slow(models):
    program = (
        "import pathlib, sys; from streamseg.models.load import *; folder = pathlib.Path(sys.argv[1]);"
        "load_segmentation(folder); load_embedder('campplus', folder);"
        "import streamseg.backends.cpu.backend; print({'torch', 'httpx', 'huggingface_hub'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, models], text=True).strip() == "set()"


@pytest.mark.parametrize("name", MODEL_OF)
@pytest.mark.parametrize("keep", [0, 5, 3000, 3_000_000, -1000])
def test_a_truncated_file_is_named(contents, tmp_path, name, keep):
    assert ("empty" if keep == 0 else "cut short") in refusal(tmp_path, name, contents(name)[:keep])


def test_a_file_that_loads_but_is_not_as_published_draws_a_warning(models, contents, tmp_path, caplog):
    load_segmentation(models)
    assert not caplog.text
    (tmp_path / SAFETENSORS).write_bytes(contents(SAFETENSORS)[:-1000] + bytes(1000))
    load_segmentation(tmp_path)
    assert f"{SAFETENSORS} is not the published file" in caplog.text


def test_a_flipped_bit_in_a_checkpoint_is_caught(contents, tmp_path):
    data = bytearray(contents(CHECKPOINT))
    data[3_000_000] ^= 1
    assert "damaged" in refusal(tmp_path, CHECKPOINT, data)


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"), (b"\n<!DOCTYPE html><p>Log in", "web page")],
)
def test_what_a_failed_download_leaves_is_recognised(tmp_path, data, cause):
    assert cause in refusal(tmp_path, CAMPPLUS, data)


def test_another_model_under_the_name_is_refused(contents, tmp_path):
    assert "lacks the tensor" in refusal(tmp_path, CAMPPLUS, contents(CHECKPOINT))
    assert "0 tensors named" in refusal(tmp_path, SAFETENSORS, contents(RESNET))


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        (
            "onnx::LSTM_827",
            lambda x: x[:, :, :255].copy(),
            "onnx::LSTM_827 has the shape [2, 512, 255], not [2, 512, 256]",
        ),
        ("onnx::LSTM_827", None, "11 tensors named onnx::LSTM_N, not 12"),
        ("classifier.bias", None, "lacks the tensor classifier.bias"),
        ("classifier.bias", lambda x: x * np.nan, "classifier.bias holds NaN"),
        ("classifier.bias", lambda x: x.astype(np.int8), "classifier.bias holds int8"),
        ("classifier.bias", lambda x: x.astype(float) * 1e300, "work out to NaN or infinity"),
        ("sincnet.conv1d.0.filterbank.n_", lambda x: 0 * x, "work out to NaN or infinity"),
    ],
)
def test_a_bad_tensor_is_named(tensors, tmp_path, name, change, cause):
    tensor = tensors.pop(name)
    if change:
        tensors[name] = change(tensor)
    assert cause in refusal(tmp_path, SAFETENSORS, safetensors.numpy.save(tensors))


def test_a_missing_file_or_folder_gets_a_remedy(tmp_path):
    with pytest.raises(ModelError, match=f"lacks {SAFETENSORS} .or {ONNX} or {CHECKPOINT}.. Put it there from https"):
        load_segmentation(tmp_path)
    with pytest.raises(ModelError, match=f"nowhere: No such file.*Name a folder that holds {CAMPPLUS}"):
        load_embedder("campplus", tmp_path / "nowhere")
    (tmp_path / CAMPPLUS).mkdir()
    with pytest.raises(ModelError, match=f"{CAMPPLUS} is not a file"):
        load_embedder("campplus", tmp_path)
    (tmp_path / RESNET).symlink_to(tmp_path / "gone")
    with pytest.raises(ModelError, match=f"Cannot read the model file .*{RESNET}"):
        load_embedder("resnet34", tmp_path)


def test_the_digest_is_that_of_the_file_in_use(models):
    assert embedder_digest("resnet34", models) == hashlib.sha256((models / RESNET).read_bytes()).hexdigest()
    assert embedder_digest("resnet34", None) != embedder_digest("resnet34", models)
    assert embedder_digest("campplus", None) == embedder_digest("campplus", models)


def test_a_checkpoint_runs_nothing_that_it_names(tmp_path):
    class Hook:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    assert read_checkpoint(archive(pickle.dumps({"hook": Hook()}, 2))) == {}
    assert not (tmp_path / "ran").exists()


def test_a_tensor_is_a_view_that_stays_inside_its_storage():
    def checkpoint(offset):
        storage = b"(Vstorage\nctorch\nFloatStorage\nV0\nVcpu\nI6\ntQ"
        tensor = b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + b"I%d\n(I2\nI2\nt(I1\nI3\nttR" % offset
        return archive(b"(Vweight\n" + tensor + b"d.", np.arange(6, dtype="<f4").tobytes())

    assert read_checkpoint(checkpoint(1))["weight"].tolist() == [[1, 4], [2, 5]]
    for offset in (2, -1):
        with pytest.raises(ValueError, match=r"buffer|offset"):
            read_checkpoint(checkpoint(offset))


def test_the_test_models_are_built_as_published(contents):
    exported = model_files.as_exported(read_checkpoint(contents(CHECKPOINT)))
    assert model_files.SAFETENSORS.matches(model_files.as_safetensors(exported))
    assert len(contents(RESNET)) == model_files.RESNET.size
