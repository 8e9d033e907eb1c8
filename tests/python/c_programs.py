"""Builds and runs C programs around models that were compiled ahead of time."""

import platform
import shutil
from pathlib import Path

import numpy as np
import pytest

import adjoin as aj
from processes import execute

HOST = platform.machine()
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]

# Runs the model on the files 0.in, 1.in, ..., writes 0.out, 1.out, ..., and exits with its status.
RUN_FILES = r"""
#include <stdio.h>
#include <stdlib.h>
#include "model.h"

static void* transfer(void* data, const adjoin_aot_port* port, int number, int is_output) {
  char path[32];
  sprintf(path, is_output ? "%d.out" : "%d.in", number);
  FILE* file = fopen(path, is_output ? "wb" : "rb");
  size_t bytes = port->bytes;
  if (!file || (is_output ? fwrite(data, 1, bytes, file) : fread(data, 1, bytes, file)) != bytes) {
    exit(100);
  }
  fclose(file);
  return data;
}

int main(void) {
  const adjoin_aot_model* model = model_model();
  const void* inputs[MODEL_INPUT_COUNT + 1];
  void* outputs[MODEL_OUTPUT_COUNT];
  for (int i = 0; i < MODEL_INPUT_COUNT; ++i) {
    inputs[i] = transfer(malloc(model->inputs[i].bytes), &model->inputs[i], i, 0);
  }
  for (int i = 0; i < MODEL_OUTPUT_COUNT; ++i) outputs[i] = malloc(model->outputs[i].bytes);
  adjoin_aot_instance* instance;
  adjoin_aot_status status = adjoin_aot_open(model, "model.weights", 2, &instance);
  if (status == ADJOIN_AOT_OK) status = adjoin_aot_run(instance, inputs, outputs);
  if (status != ADJOIN_AOT_OK) return status;
  for (int i = 0; i < MODEL_OUTPUT_COUNT; ++i) transfer(outputs[i], &model->outputs[i], i, 1);
  adjoin_aot_close(instance);
  return 0;
}
"""


def tool(*names):
    """The first that is installed."""
    return next(filter(shutil.which, names), None) or pytest.fail(f"{names[0]} is not installed")


def output_of(*words, **options):
    """On both streams."""
    result = execute(*words, **options)
    return result.stdout + result.stderr


class Machine:
    """An architecture, with its compilers and, unless it is the host's, its emulator."""

    def __init__(self, architecture, folder):
        self.architecture = architecture
        self.target = f"{architecture}-linux-gnu"
        self._c, self._cpp = [tool("cc")], [tool("c++")]
        if architecture != HOST:
            self._c = self._cpp = [tool("clang-19", "clang"), f"--target={self.target}"]
        source = aj.compile_ahead_of_time(aj.trace(aj.negative, 1.0), folder).runtime_source
        self._runtime = folder / "adjoin_aot.o"
        output_of(*self._cpp, "-std=c++20", "-O2", "-c", source, "-o", self._runtime)

    def link(self, folder, source, status=0):
        """Makes `program` of this C and each object in the folder. Gives what the compiler said."""
        Path(folder, "main.c").write_text(source)
        # The emulator has no libraries of its own to load.
        flags = [] if self.architecture == HOST else ["-fuse-ld=lld", "-static"]
        objects = [*Path(folder).glob("*.o"), self._runtime, "-lstdc++", "-lm", "-pthread"]
        command = [*self._c, "-std=c99", *STRICT, *flags, "main.c", *objects, "-o", "program"]
        return output_of(*command, folder=folder, status=status)

    def start(self, folder, processor=None, status=0):
        """`processor` is one for QEMU to emulate."""
        emulator = []
        if processor or self.architecture != HOST:
            emulator = [tool(f"qemu-{self.architecture}"), "-cpu", processor or "neoverse-n1"]
        return output_of(*emulator, "./program", folder=folder, status=status)

    def run(self, folder, inputs, outputs=(), **options):
        """Runs the model in the folder. Each of `outputs` has a shape and a dtype."""
        for at, array in enumerate(inputs):
            np.asarray(array).tofile(folder / f"{at}.in")
        self.link(folder, RUN_FILES)
        self.start(folder, **options)
        return [
            np.fromfile(folder / f"{at}.out", np.dtype(output.dtype)).reshape(output.shape)
            for at, output in enumerate(outputs)
        ]

    def call(self, folder, function, *inputs, processor=None, status=0, **options):
        """The flat results of `function`, which takes arrays, when compiled for this machine."""
        graph = aj.trace(function, *inputs)
        aj.compile_ahead_of_time(graph, folder, target=self.target, **options)
        outputs = () if status else graph.outputs()
        return self.run(folder, inputs, outputs, processor=processor, status=status)
