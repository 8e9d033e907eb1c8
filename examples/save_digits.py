"""Saves 1,797 handwritten digits of 8 × 8 pixels as images.npy and labels.npy, for train_digits.

They are the copy that scikit-learn bundles of "Optical Recognition of Handwritten Digits", by
E. Alpaydin, from the UCI Machine Learning Repository.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "images.npy", (digits.images[order] / 16).astype(np.float32))
    np.save(folder / "labels.npy", digits.target[order].astype(np.int64))


if __name__ == "__main__":
    main()
