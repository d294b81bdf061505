import pytest

pytest.register_assert_rewrite(f"{__package__}.judges")


@pytest.fixture(scope="module", params=["official", "openinference"])
def instrumentation(request):
    return request.param
