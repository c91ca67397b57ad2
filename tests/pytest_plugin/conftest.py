import pytest

# pytester forgets the modules that are imported once it exists, and torch loads only once.
import kernelgold.frameworks.torch
import kernelgold.pytest_plugin.activation  # noqa: F401


@pytest.fixture
def session(pytester, server, monkeypatch):
    """Runs pytest on the test's own files, with the server in its environment."""
    # Other installed plugins would take most of each session's time.
    plugins = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": "xdist.plugin,kernelgold.pytest_plugin"}
    for name, value in (server.env | plugins).items():
        monkeypatch.setenv(name, value)

    def run(*arguments, apart=False):
        return (pytester.runpytest_subprocess if apart else pytester.runpytest_inprocess)("-rs", *map(str, arguments))

    return run
