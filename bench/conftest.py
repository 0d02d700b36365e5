import os
from functools import partial

import pytest

import hwnas

_LINES = []


def pytest_addoption(parser):
    parser.addoption("--minutes", type=float, help="the budget of each search, in place of the target's own")
    parser.addoption("--searches", type=int, default=3, help="how many seeds a mean over searches takes")


@pytest.fixture(scope="session")
def data_root():
    if not os.environ.get("HWNAS_DATA"):
        pytest.skip("set HWNAS_DATA to the folder of real datasets")
    return os.environ["HWNAS_DATA"]


@pytest.fixture
def search(request, tmp_path_factory):
    """`minutes` is the target's budget, and `share` the part of it that this search gets."""

    def run(data, minutes, share=1.0, command="search", **options):
        budget = 60 * share * (request.config.getoption("--minutes") or minutes)
        return getattr(hwnas, command)(data, budget=budget, out=tmp_path_factory.mktemp("run"), **options)

    return run


@pytest.fixture
def fit(search):
    return partial(search, command="fit")


@pytest.fixture
def seeds(request):
    return range(request.config.getoption("--searches"))


@pytest.fixture
def report(benchmark, request):
    """Keep figures with the benchmark, and print them at the end."""

    def add(**figures):
        benchmark.extra_info.update(figures)
        cells = (
            f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}"
            for name, value in figures.items()
        )
        _LINES.append(f"{request.node.name}: {' '.join(cells)}")

    return add


def pytest_terminal_summary(terminalreporter):
    for line in _LINES:
        terminalreporter.write_line(line)
