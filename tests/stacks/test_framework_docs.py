import pytest

from support.docs import assert_that_it_runs, python_samples


@pytest.mark.parametrize("code", python_samples(of_frameworks=True))
def test_python_sample(code, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "osmesa")
    assert_that_it_runs(code)
