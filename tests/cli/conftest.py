import pytest

from support.cli import Cli


@pytest.fixture
def cli(capfd):
    return Cli(capfd)
