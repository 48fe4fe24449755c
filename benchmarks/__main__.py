"""The whole speed table: each task against PyTorch in the same run, then files and start-up.

    python -m benchmarks [--models DIR]

It needs PyTorch. Without a GPU it prints the CPU's rows alone.
"""

import argparse
from pathlib import Path

from benchmarks import cpu, files
from benchmarks.timing import print_rows
from streamseg import DeviceError
from streamseg.backends.cuda.probe import probe
from tests.support import model_files


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", type=Path, help="a folder of model files (default: those of the tests)")
    models = parser.parse_args().models or model_files.fetch()
    try:
        print(probe(0))
    except DeviceError as error:
        print(f"No GPU rows. {error}")
        print_rows(cpu.rows(models))
        return
    from benchmarks import embedders, segmentation

    print_rows([*segmentation.rows(models), *embedders.rows(models), *cpu.rows(models)])
    files.report("cuda", 60, models)


if __name__ == "__main__":
    main()
