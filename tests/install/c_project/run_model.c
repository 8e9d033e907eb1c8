/* Runs model.onnx on the floats in x.bin, and writes those of its output to y.bin. */

#include <adjoin/adjoin.h>
#include <stdio.h>
#include <stdlib.h>

static void check(adjoin_status status) {
  if (status == ADJOIN_OK) return;
  fprintf(stderr, "%s\n", adjoin_last_error());
  exit(EXIT_FAILURE);
}

int main(void) {
  adjoin_program* program;
  adjoin_tensor x = {.struct_size = sizeof x}, y = {.struct_size = sizeof y};
  check(adjoin_load("model.onnx", NULL, &program));
  check(adjoin_describe_input(program, 0, &x));
  check(adjoin_describe_output(program, 0, &y));
  x.data = malloc(x.size_bytes);
  y.data = malloc(y.size_bytes);

  if (fread(x.data, x.size_bytes, 1, fopen("x.bin", "rb")) != 1) return EXIT_FAILURE;
  check(adjoin_run(program, &x, 1, &y, 1));
  if (fwrite(y.data, y.size_bytes, 1, fopen("y.bin", "wb")) != 1) return EXIT_FAILURE;
  adjoin_free(program);
  return EXIT_SUCCESS;
}
