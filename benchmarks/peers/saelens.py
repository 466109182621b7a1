"""SAELens's own networks and trainer, on rows that are already in memory."""

import contextlib
import io
import tempfile

import torch
from sae_lens import SAE, TrainingSAE
from sae_lens.config import LoggingConfig, SAETrainerConfig
from sae_lens.training.sae_trainer import SAETrainer


def _batches(X, batch_size):
    while True:
        order = torch.randperm(len(X))
        yield from (X[rows] for rows in order.split(batch_size)[: len(X) // batch_size])


def fit(X, config, n_steps, rate, patience, memory, batch_size=1024):
    """Train with a rate that falls to 0 in the last third; return the training SAE.

    A latent is dead after `patience` silent updates. `memory` is Adam's second beta.
    """
    X, sae = torch.from_numpy(X), TrainingSAE.from_dict(config.to_dict())
    settings = SAETrainerConfig(
        total_training_samples=n_steps * batch_size,
        train_batch_size_samples=batch_size,
        lr=rate,
        lr_end=rate,
        lr_scheduler_name="constant",
        lr_warm_up_steps=n_steps // 50,
        lr_decay_steps=n_steps // 3,
        n_restart_cycles=1,
        adam_beta1=0.9,
        adam_beta2=memory,
        dead_feature_window=patience,
        feature_sampling_window=2000,
        n_batches_for_norm_estimate=16,
        n_checkpoints=0,
        checkpoint_path=None,
        save_final_checkpoint=False,
        device="cpu",
        autocast=False,
        logger=LoggingConfig(log_to_wandb=False, eval_every_n_wandb_logs=2**31 - 1),
    )
    with contextlib.redirect_stderr(io.StringIO()):  # Its progress bars.
        return SAETrainer(settings, sae, _batches(X, batch_size)).fit()


def for_inference(sae):
    """Return the model that SAELens saves for use, which has a threshold if need be."""
    with tempfile.TemporaryDirectory() as folder:
        sae.save_inference_model(folder)
        return SAE.load_from_disk(folder).requires_grad_(False)
