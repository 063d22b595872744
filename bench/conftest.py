"""The datasets' folder, as an option to pytest."""

from pathlib import Path

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--datasets", type=Path, default=Path("datasets"))


@pytest.fixture
def datasets(request: pytest.FixtureRequest) -> Path:
    return request.config.getoption("--datasets")
