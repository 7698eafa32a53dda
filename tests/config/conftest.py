import pytest

from foxmw.builder import load_config
from foxmw.errors import ConfigError


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """The root of an empty Scrapy project, as the working directory."""
    (tmp_path / "scrapy.cfg").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FOXMW_CONFIG", raising=False)
    return tmp_path


@pytest.fixture
def load(project):
    def load(text, **options):
        (project / "foxmw.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
        return load_config("foxmw.yaml", **options)

    return load


@pytest.fixture
def refusal(load):
    def refusal(text, **options):
        with pytest.raises(ConfigError) as caught:
            load(text, **options)
        return str(caught.value)

    return refusal
