/* The C interface, from C99. test_c_interface.py builds this, and gives it a saved program and a
 * path to write. The program takes x [2, 3] and an index, and gives x w and that row of it. */
#include <adjoin/adjoin.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(holds) check(holds, #holds, __LINE__)
/* The call fails with this status, and a message that has these words. */
#define FAILS(call, status, words) \
  CHECK((call) == ADJOIN_ERROR_##status && strstr(adjoin_last_error(), words) != NULL)

static void check(int holds, const char* text, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: %s\nlast error: %s\n", line, text, adjoin_last_error());
  exit(EXIT_FAILURE);
}

static float x[6] = {1, 2, 3, 4, 5, 6};
static int64_t at = 1;
static float y[4];
static float row[2];
static adjoin_tensor inputs[2];
static adjoin_tensor outputs[2];

static void bind(const adjoin_program* program) {
  for (size_t i = 0; i < 2; ++i) {
    inputs[i].struct_size = outputs[i].struct_size = sizeof(adjoin_tensor);
    CHECK(adjoin_describe_input(program, i, &inputs[i]) == ADJOIN_OK);
    CHECK(adjoin_describe_output(program, i, &outputs[i]) == ADJOIN_OK);
  }
  inputs[0].data = x;
  inputs[1].data = &at;
  outputs[0].data = y;
  outputs[1].data = row;
}

static adjoin_status run(const adjoin_program* program) {
  return adjoin_run(program, inputs, 2, outputs, 2);
}

static void test_running(adjoin_program* program, const char* copy_path) {
  CHECK(adjoin_input_count(program) == 2 && adjoin_output_count(program) == 2);
  bind(program);
  CHECK(strcmp(inputs[0].name, "x") == 0 && inputs[0].dtype == ADJOIN_F32);
  CHECK(inputs[0].rank == 2 && inputs[0].shape[1] == 3 && inputs[0].size_bytes == sizeof x);
  CHECK(inputs[1].dtype == ADJOIN_I64 && inputs[1].rank == 0);
  CHECK(run(program) == ADJOIN_OK && y[0] == 4 && y[1] == 5 && row[0] == 10 && row[1] == 11);

  float w[6] = {1, 1, 1, 1, 1, -1};
  adjoin_tensor param = {.struct_size = sizeof param};
  CHECK(adjoin_param_count(program) == 1 && adjoin_describe_param(program, 0, &param) == ADJOIN_OK);
  param.data = w;
  CHECK(adjoin_set_params(program, &param, 1) == ADJOIN_OK);
  memset(w, 0, sizeof w);
  CHECK(run(program) == ADJOIN_OK && row[0] == 15 && row[1] == 3);

  adjoin_program* copy = NULL;
  CHECK(adjoin_save(program, copy_path) == ADJOIN_OK);
  CHECK(adjoin_load(copy_path, NULL, &copy) == ADJOIN_OK);
  at = 0;
  CHECK(run(copy) == ADJOIN_OK && row[0] == 6 && row[1] == 0);
  adjoin_free(copy);
}

/* A run fails once this is done to its tensors. */
#define SPOILED(change, status, words)  \
  do {                                  \
    change;                             \
    FAILS(run(program), status, words); \
    bind(program);                      \
  } while (0)

static void test_bad_runs(adjoin_program* program) {
  const int64_t turned[2] = {3, 2};
  const int64_t negative[2] = {-2, -3};
  SPOILED(inputs[0].struct_size = 0, ARGUMENT, "struct_size");
  SPOILED(inputs[1].struct_size += 8, ARGUMENT, "struct_size");
  SPOILED(inputs[0].data = NULL, ARGUMENT, "null");
  SPOILED(inputs[0].data = (char*)x + 1, ARGUMENT, "multiple of 4");
  SPOILED(inputs[0].shape = NULL, ARGUMENT, "null");
  SPOILED(inputs[0].shape = turned, SHAPE, "[3, 2]");
  SPOILED(inputs[0].shape = negative, SHAPE, "negative");
  SPOILED(inputs[0].rank = -1, SHAPE, "rank");
  SPOILED(outputs[0].size_bytes = 4, SHAPE, "size_bytes");
  SPOILED(inputs[0].dtype = ADJOIN_I32, DTYPE, "i32");
  SPOILED(inputs[0].dtype = 99, DTYPE, "99");
  SPOILED(inputs[0].name = "other", BINDING, "other");
  SPOILED(inputs[1].name = "x", BINDING, "twice");
  SPOILED(outputs[1].data = y, ARGUMENT, "overlap");
  SPOILED(at = 2, INDEX, "out of range");
  at = 0;
  FAILS(adjoin_run(program, inputs, 1, outputs, 2), BINDING, "expected 2 inputs");
  FAILS(adjoin_run(program, inputs, 2, outputs, (size_t)-1), BINDING, "expected 2 outputs");
  FAILS(adjoin_run(program, NULL, 2, outputs, 2), ARGUMENT, "null");
  FAILS(run(NULL), ARGUMENT, "null");
  FAILS(adjoin_set_params(program, NULL, 1), ARGUMENT, "null");
  FAILS(adjoin_set_params(NULL, NULL, 0), ARGUMENT, "null");
  FAILS(adjoin_describe_input(program, 2, inputs), ARGUMENT, "below 2");
  FAILS(adjoin_describe_param(program, 0, NULL), ARGUMENT, "null");
  FAILS(adjoin_describe_output(NULL, 0, outputs), ARGUMENT, "null");
  FAILS(adjoin_save(program, NULL), ARGUMENT, "null");
  CHECK(adjoin_input_count(NULL) + adjoin_param_count(NULL) + adjoin_output_count(NULL) == 0);
  CHECK(run(program) == ADJOIN_OK && row[0] == 6);
}

#define OPTIONS(...) (&(adjoin_options){.struct_size = sizeof(adjoin_options), __VA_ARGS__})

static void test_bad_loads(const char* path, adjoin_program* program) {
  const int64_t shape[2] = {5, 3};
  const adjoin_tensor wide = {.struct_size = sizeof wide, .name = "x", .rank = 2, .shape = shape};
  FAILS(adjoin_load("no such file", NULL, &program), FILE, "no such file");
  CHECK(program == NULL);
  FAILS(adjoin_load(NULL, NULL, &program), ARGUMENT, "null");
  FAILS(adjoin_load(path, NULL, NULL), ARGUMENT, "null");
  FAILS(adjoin_load(path, &(adjoin_options){0}, &program), ARGUMENT, "struct_size");
  FAILS(adjoin_load(path, OPTIONS(.threads = INT64_MAX), &program), ARGUMENT, "threads");
  FAILS(adjoin_load(path, OPTIONS(.precision = "f8"), &program), ARGUMENT, "f8");
  FAILS(adjoin_load(path, OPTIONS(.device = "cpu:9"), &program), DEVICE, "cpu:9");
  FAILS(adjoin_load(path, OPTIONS(.memory_limit = 1), &program), MEMORY, "memory_limit");
  FAILS(adjoin_load(path, OPTIONS(.input_shapes = &wide, .input_shape_count = 1), &program), SHAPE,
        "saved as f32[2, 3]");
  FAILS(adjoin_load_from_memory(NULL, 4, NULL, &program), ARGUMENT, "null");
  FAILS(adjoin_load_from_memory("\211ADJOIN\n", 8, NULL, &program), FORMAT, "truncated");
  FAILS(adjoin_load_from_memory("nonsense", 8, NULL, &program), FORMAT, "");
  adjoin_free(NULL);
}

int main(int count, char** arguments) {
  adjoin_program* program = NULL;
  CHECK(count == 3 && adjoin_last_error()[0] == '\0');
  CHECK(adjoin_load(arguments[1], OPTIONS(.threads = 2), &program) == ADJOIN_OK);
  test_running(program, arguments[2]);
  test_bad_runs(program);
  test_bad_loads(arguments[1], program);
  adjoin_free(program);
  puts(adjoin_version());
  return EXIT_SUCCESS;
}
