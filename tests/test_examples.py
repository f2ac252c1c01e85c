"""The example scripts, run from another directory, against independent values."""

import os
import re
import runpy
import subprocess
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from .backends import PLACES

imread = pytest.importorskip("matplotlib.image").imread

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a script as `__main__`, and return what it printed and its variables."""
    monkeypatch.chdir(tmp_path)

    def run(script, *args):
        monkeypatch.setattr(sys, "argv", [script, *args])
        variables = runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        return capsys.readouterr().out, variables

    return run


def numbers(pattern, output):
    return [float(number) for number in re.findall(pattern, output)]


def variances(X):
    return np.linalg.eigvalsh(np.cov(X.T, bias=True))[::-1]


def pixels_of(color, path):
    return np.sum(np.abs(imread(path)[..., :3] - color).max(axis=-1) < 0.05)


def test_iris_with_no_display_and_no_arguments(tmp_path):
    env = {k: v for k, v in os.environ.items() if k not in ("DISPLAY", "WAYLAND_DISPLAY")}
    command = [sys.executable, "-W", "error", EXAMPLES / "iris.py"]
    output = subprocess.check_output(command, cwd=tmp_path, env=env, text=True)
    assert "First scores: -2.561012 " in output
    assert "Variance kept: 99.0251%" in output
    assert "3. Variances: 3.661238 0.036046" in output
    assert "reconstructed: 1.397316 0.206381" in output
    assert pixels_of((1, 0, 0), tmp_path / "iris.png") > 1000
    assert pixels_of((0, 0.5, 0), tmp_path / "iris.png") > 1000


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("torch", ["--backend", "torch"]),
        ("cuda", ["--backend", "torch", "--device", "cuda"]),
        ("mps", ["--backend", "torch", "--device", "mps"]),
        ("cupy", ["--backend", "cupy"]),
        ("jax", ["--backend", "jax"]),
    ],
)
def test_iris_runs_on_a_back_end_or_says_why_not(run, name, args):
    if PLACES[name].available:
        output, _ = run("iris.py", *args, "--output", "out.png")
        assert_allclose(numbers(r"scores: (\S+)", output), [-2.56101214], atol=1e-5)
        assert pixels_of((1, 0, 0), "out.png") > 1000
    else:
        with pytest.raises(SystemExit, match=f"^(Cannot use|This needs) {args[1]}.*$"):
            run("iris.py", *args)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--backend", "cupy"], "This needs cupy.* pip install"),
        (["--device", "cuda"], "NumPy runs only on the CPU"),
        (["--output", "absent/iris.png"], "Cannot write absent/iris.png"),
    ],
)
def test_iris_failures_are_short(run, monkeypatch, args, message):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(SystemExit, match=message):
        run("iris.py", *args)


def test_iris_biplot_agrees_with_r(run):
    output, _ = run("iris_biplot.py", "--output", "out.png")
    prcomp = [2.0562689, 0.4926162, 0.2796596, 0.1543862]
    assert_allclose(numbers(r"PC\d +(\S+)", output), prcomp, rtol=1e-4)
    assert imread("out.png").std() > 0.1


def test_digits_lose_exactly_the_discarded_variance(run):
    spectrum = variances(pytest.importorskip("sklearn.datasets").load_digits().data)
    output, _ = run("digits.py", "--output", "out.png")
    lost = np.array([spectrum[k:].sum() for k in (32, 16, 8, 4, 2)])
    assert_allclose(numbers(r"(\S+)%", output), 100 * (1 - lost / spectrum.sum()), atol=0.006)
    assert_allclose(numbers(r"error (\S+)", output), np.sqrt(lost / 64), atol=0.0006)
    assert imread("out.png").std() > 0.1


def test_token_colors_are_three_white_components(run):
    pytest.importorskip("torch")
    pytest.importorskip("sklearn")
    output, variables = run("token_colors.py", "--output", "out.png")
    features = variables["features"].double().numpy()
    spectra = [variances(rows) for rows in (features.reshape(-1, 128), *features)]
    assert "(2, 4240, 128) torch.bfloat16 -> (2, 4240, 3) torch.float32" in output
    kept = [100 * sum(spectrum[:3]) / sum(spectrum) for spectrum in spectra]
    assert_allclose(numbers(r"(\S+)%", output), kept, atol=0.01)
    for scores in variables["scores"].flatten(0, 1), *variables["own_scores"]:
        assert_allclose(np.cov(scores.numpy().T), np.eye(3), atol=1e-3)
    assert imread("out.png").std() > 0.1


def test_training_concentrates_the_features(run, request):
    torch = pytest.importorskip("torch")
    pytest.importorskip("sklearn")
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)  # on a busy machine, threads spend such small steps waiting
    output, variables = run("training_step.py")
    plain, penalized = numbers(r"keep (\S+)%", output)
    spectrum = variances(variables["encoder"](variables["X"][:1200]).numpy(force=True))
    assert penalized == pytest.approx(100 * sum(spectrum[:3]) / sum(spectrum), abs=0.06)
    assert plain < 90 < 97 < penalized
    assert numbers(r"accuracy (\S+)%", output)[1] > 65


def test_activations_go_through_the_tensor_cores(run, tmp_path):
    """An untrained model stands in, so that nothing is downloaded."""
    import transformers

    from .pretend_cuda import card

    config = transformers.GPT2Config(n_embd=32, n_layer=1, n_head=1, n_inner=1024)
    transformers.GPT2Model(config).save_pretrained(tmp_path)
    transformers.ByT5Tokenizer().save_pretrained(tmp_path)
    arguments = [
        "--module",
        "h.0.mlp.act",
        "--tokens",
        "8192",
        "-k",
        "32",
        "--device",
        "cuda",
        "--model",
    ]
    pretending = PLACES["pretend-cuda"].available
    with card(capability=(8, 6)) if pretending else nullcontext() as bill:
        output, variables = run("activations.py", *arguments, str(tmp_path))
        spectrum = variances(variables["X"].flatten(0, 1).double().numpy(force=True))
    assert "on cuda" in output
    assert_allclose(numbers(r"(\S+)%", output), 100 * sum(spectrum[:32]) / sum(spectrum), atol=0.01)
    assert not pretending or bill.busy["half product"]


@pytest.mark.places(where=lambda place: place.name == "numpy" or place.is_gpu)
def test_the_gpu_example_says_what_it_used(run, place, attempts):
    sizes = "--rows", "3000", "--columns", "100", "-k", "5"
    output, found = run("gpu.py", *sizes, *["--device", "cuda"] * place.is_gpu)
    found["logging"].getLogger("xpca").removeHandler(found["handler"])
    library = "torch" if place.name == "cupy" else place.module
    assert f"with {library} on {'cuda:0' if place.is_gpu else 'cpu'}, covariance_eigh" in output
    assert numbers(r"differ by (\S+)\.", output)[0] < 1e-4
