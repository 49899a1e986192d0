import pytest

from tests.support import prefixes


@pytest.fixture(scope="session")
def accounts():
    with prefixes.accounts() as running:
        yield running


@pytest.fixture(scope="session")
def nsenter():
    with prefixes.namespaces() as command:
        yield command


@pytest.fixture(params=["python", "sh"])
def launcher(request):
    return request.param
