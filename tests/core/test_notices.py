import pytest

import fastml
from fastml._core import notices


def test_a_folder_whose_name_starts_like_the_package_is_outside_it():
    script = f"{fastml.__path__[0]}_study/run.py"
    with pytest.warns(UserWarning, match="careful") as caught:
        exec(compile("warn('careful')", script, "exec"), {"warn": notices.warn})
    assert caught[0].filename == script
