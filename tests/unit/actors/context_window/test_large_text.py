import json

import pytest

from yak.actors.backends.context_window.large_text import offload_text
from yak.actors.redaction.redactor import Redactor, install_redactor


@pytest.mark.parametrize("max_bytes", range(200, 208))
def test_excerpt_of_a_json_string_stays_one_string(tmp_path, max_bytes):
    install_redactor(Redactor(tmp_path))
    text = json.dumps('"é\n' * 2000, ensure_ascii=False)
    excerpt = offload_text(text, max_bytes, tmp_path / "files")
    assert "saved as" in json.loads(excerpt, strict=False)
    (file,) = (tmp_path / "files").iterdir()
    assert file.read_text().count("\n") == 2000
