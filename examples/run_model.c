/* Loads a saved program or an ONNX model with fixed shapes, runs it on zeros and describes it.
 *
 *   run_model FILE [DEVICE] */
#include <adjoin/adjoin.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

typedef adjoin_status (*Describe)(const adjoin_program*, size_t, adjoin_tensor*);

static void check(adjoin_status status) {
  if (status == ADJOIN_OK) return;
  fprintf(stderr, "error %d: %s\n", (int)status, adjoin_last_error());
  exit(EXIT_FAILURE);
}

static void* zeros(size_t bytes) {
  void* memory = calloc(bytes > 0 ? bytes : 1, 1);
  if (memory == NULL) exit(EXIT_FAILURE);
  return memory;
}

/* A description becomes an argument once it has memory. */
static adjoin_tensor* make_tensors(const adjoin_program* program, size_t count, Describe describe) {
  adjoin_tensor* tensors = zeros(count * sizeof *tensors);
  for (size_t i = 0; i < count; ++i) {
    tensors[i].struct_size = sizeof *tensors;
    check(describe(program, i, &tensors[i]));
    tensors[i].data = zeros(tensors[i].size_bytes);
  }
  return tensors;
}

static void print_and_free(const char* kind, adjoin_tensor* tensors, size_t count) {
  for (const adjoin_tensor* tensor = tensors; tensor != tensors + count; ++tensor) {
    printf("%s %s [", kind, tensor->name);
    for (int32_t axis = 0; axis < tensor->rank; ++axis) {
      printf("%s%" PRId64, axis > 0 ? ", " : "", tensor->shape[axis]);
    }
    printf("]");
    if (tensor->dtype == ADJOIN_F32 && tensor->size_bytes > 0) {
      printf(" starts with %g", *(const float*)tensor->data);
    }
    printf("\n");
    free(tensor->data);
  }
  free(tensors);
}

int main(int count, char** arguments) {
  if (count < 2) {
    fprintf(stderr, "usage: run_model FILE [DEVICE]\n");
    return EXIT_FAILURE;
  }
  const adjoin_options options = {.struct_size = sizeof options, .device = arguments[2]};
  adjoin_program* program = NULL;
  check(adjoin_load(arguments[1], &options, &program));

  const size_t input_count = adjoin_input_count(program);
  const size_t output_count = adjoin_output_count(program);
  adjoin_tensor* inputs = make_tensors(program, input_count, adjoin_describe_input);
  adjoin_tensor* outputs = make_tensors(program, output_count, adjoin_describe_output);
  check(adjoin_run(program, inputs, input_count, outputs, output_count));

  print_and_free("input", inputs, input_count);
  print_and_free("output", outputs, output_count);
  adjoin_free(program);
  return EXIT_SUCCESS;
}
