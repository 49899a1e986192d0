import pytest

from tests import test_docs


@pytest.mark.parametrize(
    "example", test_docs.examples("docs/namespace.md"), ids=["workspace", "root"]
)
def test_an_example_runs(example, tmp_path):
    test_docs.test_an_example_runs(example, tmp_path)
