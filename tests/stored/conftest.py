"""Has pytest explain the failures of the checks that this folder shares with tests/released."""

import pytest

pytest.register_assert_rewrite("tests.released.workspace")
