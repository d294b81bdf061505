import json

import pytest

from otel_fanout._cli.main import main


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in a folder of its own. A dict among the arguments is first saved as a file."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        names = []
        for number, argument in enumerate(arguments):
            if isinstance(argument, dict | bytes):
                (tmp_path / f"{number}.json").write_bytes(
                    argument if isinstance(argument, bytes) else json.dumps(argument).encode()
                )
                argument = f"{number}.json"
            names.append(str(argument))
        code = main(names)
        return code, *capsys.readouterr()

    return run
