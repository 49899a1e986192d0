import pytest

from sandline_contract import ProviderContract


class TestGemini(ProviderContract):
    @pytest.fixture
    def provider(self):
        return "gemini"
