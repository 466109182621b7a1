"""Exchange models with the real packages: ``nox -s interop`` installs them."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skufldl import TopKAutoencoder
from skufldl.interop import load_sae, save_sae, to_torch

torch = pytest.importorskip("torch")
ROWS = np.random.default_rng(0).normal(1, 1, (400, 16)).astype("f4")


def imported(name):
    with warnings.catch_warnings(action="ignore"):
        return pytest.importorskip(name)


@pytest.fixture
def sparsify(monkeypatch):
    monkeypatch.setenv("SPARSIFY_DISABLE_TRITON", "1")  # Triton needs a GPU.
    return imported("sparsify")


def fit(selection):
    settings = {"n_nonzero_coefs": 4, "max_iter": 20, "tol": 0, "random_state": 0}
    return TopKAutoencoder(32, selection=selection, **settings).fit(ROWS)


def scrambled(module):
    generator = torch.Generator().manual_seed(0)
    for parameter in module.requires_grad_(False).parameters():
        parameter.normal_(0, 0.2, generator=generator)
    return module


def assert_agree(model, encode, decode):
    with torch.no_grad():
        codes = encode(torch.from_numpy(ROWS))
        rebuilt = decode(codes)
    assert 0 < codes.count_nonzero() < codes.numel()
    assert_allclose(model.transform(ROWS), codes, atol=1e-5)
    assert_allclose(model.inverse_transform(codes.numpy()), rebuilt, atol=1e-5)


def assert_agrees_with_sparsify(model, sae):
    def encode(rows):
        values, latents = sae.encode(rows)[:2]
        return torch.zeros(len(rows), sae.num_latents).scatter(1, latents, values)

    assert_agree(model, encode, lambda codes: sae.decode(*codes.topk(sae.cfg.k)))


@pytest.mark.parametrize("selection", ["row", "batch"])
def test_saelens_loads_ours(tmp_path, selection):
    save_sae(model := fit(selection), tmp_path, metadata={"hook_name": "here"})
    sae = imported("sae_lens").SAE.load_from_disk(tmp_path)
    assert sae.cfg.metadata.hook_name == "here"
    assert_agree(model, sae.encode, sae.decode)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("subtracts", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {"architecture": "standard"},
        {"architecture": "jumprelu"},
        {"architecture": "topk", "k": 4},
        {"architecture": "topk", "k": 4, "rescale_acts_by_decoder_norm": True},
    ],
)
def test_we_load_saelens(tmp_path, settings, subtracts, dtype):
    settings = settings | {"apply_b_dec_to_input": subtracts, "dtype": dtype}
    sae = imported("sae_lens").SAE.from_dict({"d_in": 16, "d_sae": 32} | settings)
    scrambled(sae).save_model(tmp_path)
    sae = sae.to(torch.float32)
    assert_agree(load_sae(tmp_path), sae.encode, sae.decode)


def test_checkpoint_of_saelens_loads_as_the_model_that_it_would_export(tmp_path):
    sae_lens = imported("sae_lens")
    config = sae_lens.MatryoshkaBatchTopKTrainingSAEConfig(
        16, 32, k=4, matryoshka_widths=[8, 32]
    )
    training = scrambled(sae_lens.MatryoshkaBatchTopKTrainingSAE(config))
    training.topk_threshold += 0.5
    training.save_model(tmp_path / "checkpoint")
    training.save_inference_model(tmp_path / "final")
    sae = sae_lens.SAE.load_from_disk(tmp_path / "final")
    assert_agree(load_sae(tmp_path / "final"), sae.encode, sae.decode)
    assert_agree(model := load_sae(tmp_path / "checkpoint"), sae.encode, sae.decode)
    assert (model.n_nonzero_coefs_, model.nested_) == (4, (8, 32))


def test_sparsify_loads_ours(tmp_path, sparsify):
    save_sae(model := fit("row"), tmp_path, "sparsify")
    assert_agrees_with_sparsify(model, sparsify.Sae.load_from_disk(tmp_path))


def test_we_load_sparsify(tmp_path, sparsify):
    sae = scrambled(sparsify.Sae(16, sparsify.SaeConfig(expansion_factor=3, k=4)))
    sae.save_to_disk(tmp_path)
    assert_agrees_with_sparsify(load_sae(tmp_path), sae)


@pytest.mark.parametrize("selection", ["row", "batch"])
def test_module_splices_into_a_network(selection):
    module = to_torch(model := fit(selection))
    assert_agree(model, module.encode, module.decode)
    tokens = torch.tensor(ROWS, dtype=torch.bfloat16).view(4, 100, 16).requires_grad_()
    rebuilt = module(tokens)
    assert (rebuilt.shape, rebuilt.dtype) == (tokens.shape, torch.bfloat16)
    rebuilt.sum().backward()
    assert tokens.grad.any()
    scrambled(module)
    assert_allclose(model.transform(ROWS), fit(selection).transform(ROWS))
