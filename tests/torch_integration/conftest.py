from pathlib import Path

import pytest

import tgc


@pytest.fixture(scope="session")
def kernels():
    return tgc.load(Path(__file__).with_name("programs.tg"))


@pytest.fixture(scope="session")
def splits():
    return tgc.load(Path(__file__).with_name("splits.tg"))
