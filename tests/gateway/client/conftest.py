import pytest


@pytest.fixture(autouse=True)
def receipts(tmp_path_factory, monkeypatch):
    """The folder of the client's receipts, which is not in the home of whoever runs the tests."""
    folder = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("XDG_STATE_HOME", str(folder))
    return folder
