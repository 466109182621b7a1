"""
Waveforms and events in an ECG
==============================

Two minutes of an ECG, with no labels, give the shape of a heartbeat and the time of
each. Noise, drift and a gap are added here; the reconstruction removes the noise and
bridges the gap.
"""

import matplotlib.pyplot as plt
import numpy as np

from skufldl import ConvolutionalSparseCoder
from skufldl.datasets import load_ecg
from skufldl.plotting import plot_events, plot_filters

ecg, rng = load_ecg(), np.random.default_rng(0)
ecg += rng.normal(0, 0.08, ecg.shape) + np.sin(np.arange(ecg.shape[1]) / 900) / 2
ecg[0, 900:1000] = np.nan
coder = ConvolutionalSparseCoder(2, atom_length=128, alpha=0.4, random_state=0).fit(
    [ecg]
)

_, (top, bottom) = plt.subplots(
    2, figsize=(9, 6), height_ratios=(1, 2), layout="constrained"
)
plot_filters(coder, ax=top).set_title("Atoms, with a line for each lead")
plot_events(coder, ecg[:, :2400], ax=bottom).set_title("Events")
plt.show()
