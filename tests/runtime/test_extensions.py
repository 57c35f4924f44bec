"""Triton's C launchers share a name, but never a module, and none is loaded before the driver."""

import shutil
from types import SimpleNamespace

import pytest
from triton.runtime.build import compile_module_from_src

from tgc.runtime.compat import backend

pytestmark = pytest.mark.skipif(not backend._BUILDS_LAUNCHERS, reason="this Triton has one launcher for all kernels")

SOURCE = """
#include <Python.h>
static PyObject *launch(PyObject *self, PyObject *args) { return PyLong_FromLong(NUMBER); }
static PyMethodDef methods[] = {{"launch", launch, METH_VARARGS, ""}, {0}};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "__triton_launcher", 0, -1, methods};
PyMODINIT_FUNC PyInit___triton_launcher(void) { return PyModule_Create(&module); }
"""


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs a C compiler")
def test_loading_one_again_changes_no_other():
    modules = [compile_module_from_src(SOURCE.replace("NUMBER", number), "__triton_launcher") for number in "1212"]
    assert [module.launch() for module in modules] == [1, 2, 1, 2]


def test_a_launcher_waits_for_the_driver(monkeypatch):
    """One that is loaded sooner refuses every descriptor for as long as the process lasts."""
    loaded = []
    monkeypatch.setattr(backend, "_launchers", set())
    monkeypatch.setattr(backend, "_build_driver", lambda: loaded.append("driver"))
    monkeypatch.setattr(backend.nvidia, "library_dirs", list)
    monkeypatch.setattr(backend.nvidia, "compile_module_from_src", lambda *_: loaded.append("launcher"))
    backend._build_launcher({"a": "tensordesc<fp16[16, 16]>"}, SimpleNamespace(gpu=0, capability=90))
    assert loaded == ["driver", "launcher"]
