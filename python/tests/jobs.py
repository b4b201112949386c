"""Runs programs with a PyTorch that can only wait, and a compiler that makes an adapter which only prints."""

import os
import subprocess
import sys

from setups import python

import fvm

ADAPTER = r"""
#include <Python.h>
static PyObject *install(PyObject *self, PyObject *none) { PySys_WriteStdout("installed\n"); Py_RETURN_NONE; }
static PyObject *ignore(PyObject *self, PyObject *arguments) { Py_RETURN_NONE; }
static PyMethodDef methods[] = {
    {"install", install, METH_NOARGS}, {"uninstall", ignore, METH_VARARGS}, {"observe", ignore, METH_VARARGS},
    {"note_reads_with", ignore, METH_VARARGS}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "fvm_torch", NULL, -1, methods};
PyMODINIT_FUNC PyInit_fvm_torch(void) {
  PyObject *made = PyModule_Create(&module);
  PyModule_AddIntConstant(made, "stand_aside", 0);
  return made;
}
"""

# Each needs the one before. The stream that they wait for is a number of microseconds.
LIBRARIES = {
    "libcudart.so.13": "int usleep(int); int cudaStreamSynchronize(int stream) { return stream ? usleep(stream) : 0; }",
    "libtorch_cuda.so": "int cudaStreamSynchronize(int); void wait_for(int stream) { cudaStreamSynchronize(stream); }",
    "libtorch_python.so": """
        void wait_for(int), *PyEval_SaveThread(void), PyEval_RestoreThread(void *);
        #define WITHOUT_GIL(work) void *gil = PyEval_SaveThread(); work; PyEval_RestoreThread(gil)
        void synchronize(int stream) { WITHOUT_GIL(wait_for(stream)); }
        void wait_in_stages(volatile int *at) { WITHOUT_GIL(*at = 1; while (*at < 2); wait_for(0); *at = 3); }
        void let_it_wait(volatile int *at) { for (*at = 2; *at < 3;); }
    """,
}

# torch.cuda. It starts with the import, unless the process is to leave the GPU alone until it calls init().
CUDA = """
import os
started, queued = None if os.environ.get("LATE_CUDA") else os.getpid(), []
def is_initialized(): return started == os.getpid()
def _lazy_call(function): function() if is_initialized() else queued.append(function)
def init():
    global started
    started = os.getpid()
    for function in queued: function()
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
        self.compile_libraries()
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

    def compile_libraries(self):
        folder, needed = self.folder / "library/torch/lib", []
        folder.mkdir()
        for name, source in LIBRARIES.items():
            flags = ["-shared", "-fPIC", f"-Wl,-soname,{name},-rpath,$ORIGIN", "-o", folder / name]
            subprocess.run(["cc", "-xc", "-", "-xnone", *needed, *flags], input=source, text=True, check=True)
            needed = [folder / name]
        (folder / "libc10.so").touch()

    def set_torch(self, version, cuda="13.0", library="libtorch_python.so"):
        self.write(
            "library/torch/__init__.py",
            "import ctypes, os\n"
            "threads, compiled_with_cxx11_abi = os.environ.get('OMP_NUM_THREADS'), bool\n"
            f"__version__ = {version!r}\n"
            f"class version: cuda, git_version = {cuda!r}, 0\n"
            f"library = ctypes.PyDLL(os.path.join(__path__[0], 'lib', {library!r}))\n"
            "from torch import cuda\n"
            "def wait_inside(microseconds): library.synchronize(microseconds)\n",
        )
        self.write("library/torch/cuda.py", CUDA)
        self.write("library/torch/include/ATen/ATen.h", "")

    def python(self, *arguments, **options):
        return python(*arguments, executable=self.executable, cwd=self.folder, **self.environment | options)

    def launch(self, *arguments, **options):
        return self.python(*LAUNCHER, *arguments, **options)
