import pytest

from sandline_contract import ProviderContract


class TestOpenAI(ProviderContract):
    @pytest.fixture
    def provider(self):
        return "openai"
