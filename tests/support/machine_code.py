"""`python -m tests.support.machine_code` compiles every loop once, so that parallel tests do not each do so."""

from concurrent.futures import ProcessPoolExecutor

import numpy as np

from streamseg.backends.cpu.backend import CpuBackend
from streamseg.models.load import load_embedder, load_segmentation
from streamseg.transcript.recognisers.spectrogram import log_mel
from tests.support.model_files import fetch
from tests.support.scripted_pipeline import scripted


def compile_networks():
    log_mel([np.zeros(0)], np.zeros((80, 201), np.float32), 0)
    CpuBackend(load_segmentation(fetch()), load_embedder("campplus", fetch())).close()


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as pool:
        networks = pool.submit(compile_networks)
        scripted().close()
        networks.result()
