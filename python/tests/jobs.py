"""Runs programs with a PyTorch that is only a version, and a compiler that makes an adapter which only prints."""

import os
import sys

from setups import python

import fvm

ADAPTER = r"""
#include <Python.h>
static PyObject *install(PyObject *self, PyObject *none) { PySys_WriteStdout("swapped\n"); Py_RETURN_NONE; }
static PyObject *uninstall(PyObject *self, PyObject *none) { Py_RETURN_NONE; }
static PyMethodDef methods[] = {{"install", install, METH_NOARGS}, {"uninstall", uninstall, METH_NOARGS}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "fvm_torch", NULL, -1, methods};
PyMODINIT_FUNC PyInit_fvm_torch(void) { return PyModule_Create(&module); }
"""

LAUNCHER = ("-m", "fvm.torch")


class Jobs:
    """With `site_python`, fvm is in site-packages. Without, it is on PYTHONPATH, where no .pth file is read."""

    def __init__(self, folder, site_python=None):
        self.folder, self.executable = folder, site_python or sys.executable
        self.write("tools/adapter.c", ADAPTER)
        self.write(
            "tools/cxx",
            'for word; do case $word in -isystem*) flags="$flags $word";; *.partial) out=$word;; esac; done\n'
            f'cc -shared -fPIC $flags {folder}/tools/adapter.c -o "$out"',
        )
        self.set_torch("2.11.0")
        path = [folder / "library"] if site_python else [folder / "library", fvm.prefix.parent]
        self.environment = {
            "PYTHONPATH": os.pathsep.join(map(str, path)),
            "PYTHONDONTWRITEBYTECODE": "1",
            "XDG_CACHE_HOME": folder / "cache",
            "CXX": f"sh {folder}/tools/cxx",
            "PYTHONUNBUFFERED": None,
            "FVM_TORCH": None,
        }

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def set_torch(self, version, cuda="13.0"):
        self.write(
            "library/torch.py",
            "import os\n"
            "threads, compiled_with_cxx11_abi = os.environ.get('OMP_NUM_THREADS'), bool\n"
            f"__version__ = {version!r}\n"
            f"class version: cuda, git_version = {cuda!r}, 0",
        )

    def python(self, *arguments, **options):
        return python(*arguments, executable=self.executable, cwd=self.folder, **self.environment | options)

    def launch(self, *arguments, **options):
        return self.python(*LAUNCHER, *arguments, **options)
