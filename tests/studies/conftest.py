import pytest


@pytest.fixture(scope="module")
def undrawn():
    """Leaves every figure's files empty. Drawing them takes longer than running a shrunk model."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
        yield
