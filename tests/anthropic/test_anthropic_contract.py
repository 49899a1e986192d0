import pytest

from sandline_contract import ProviderContract


class TestAnthropic(ProviderContract):
    @pytest.fixture
    def provider(self):
        return "anthropic"
