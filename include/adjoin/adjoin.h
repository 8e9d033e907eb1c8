/* Adjoin's C interface: loading a program and running it. It is C99. See docs/c-interface.md.
 *
 * A function that can fail returns a status, and throws nothing. Strings end in a null. Any number
 * of threads may use one program at once, until one of them frees it. */
#ifndef ADJOIN_ADJOIN_H
#define ADJOIN_ADJOIN_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming, performance-enum-size): this is C. */

#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__)
#define ADJOIN_C_API __attribute__((visibility("default")))
#else
#define ADJOIN_C_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* The numbers of both lists never change, and later releases add to them. */

typedef int32_t adjoin_status;
enum {
  ADJOIN_OK = 0,
  ADJOIN_ERROR_ARGUMENT = 1,       /* A null pointer, or a value that makes no sense. */
  ADJOIN_ERROR_SHAPE = 2,          /* A tensor has the wrong shape, or the wrong number of bytes. */
  ADJOIN_ERROR_DTYPE = 3,          /* A tensor has the wrong element type. */
  ADJOIN_ERROR_BINDING = 4,        /* An input or a parameter is missing, unknown or given twice. */
  ADJOIN_ERROR_GRAPH = 5,          /* The graph cannot be compiled. */
  ADJOIN_ERROR_INDEX = 6,          /* A run met an index that is out of range. */
  ADJOIN_ERROR_FLOATING_POINT = 7, /* A number is beyond the precision, or was checked for NaN. */
  ADJOIN_ERROR_DEVICE = 8,         /* The device is absent, or its driver failed. */
  ADJOIN_ERROR_MEMORY = 9,         /* Memory ran out, or `memory_limit` would be passed. */
  ADJOIN_ERROR_FILE = 10,          /* A file cannot be opened, read or written. */
  ADJOIN_ERROR_FORMAT = 11,        /* A file is truncated or malformed. */
  ADJOIN_ERROR_UNSUPPORTED = 12,   /* The request is valid, but this release cannot meet it. */
  ADJOIN_ERROR_INTERNAL = 13       /* A bug in Adjoin. */
};

typedef int32_t adjoin_dtype;
enum {
  ADJOIN_BOOL = 1, /* A byte that is 0 or 1. */
  ADJOIN_I8 = 2,
  ADJOIN_I16 = 3,
  ADJOIN_I32 = 4,
  ADJOIN_I64 = 5,
  ADJOIN_U8 = 6,
  ADJOIN_U16 = 7,
  ADJOIN_U32 = 8,
  ADJOIN_U64 = 9,
  ADJOIN_F16 = 10,
  ADJOIN_BF16 = 11,
  ADJOIN_F32 = 12,
  ADJOIN_F64 = 13,
  ADJOIN_C64 = 14, /* Two f32, the real part first. */
  ADJOIN_C128 = 15,
  /* Blocks along the last axis, laid out as in a GGUF file. */
  ADJOIN_Q8_0 = 16,
  ADJOIN_Q4_0 = 17,
  ADJOIN_Q4_1 = 18,
  ADJOIN_Q5_0 = 19,
  ADJOIN_Q5_1 = 20,
  ADJOIN_Q2_K = 21,
  ADJOIN_Q3_K = 22,
  ADJOIN_Q4_K = 23,
  ADJOIN_Q5_K = 24,
  ADJOIN_Q6_K = 25
};

/* Each struct starts with `struct_size`, which the caller sets to its `sizeof`. Later releases add
 * members at the end, for which 0 is the default, so zero all that you do not set. */

/* A dense, row-major tensor in the host's memory, or the description of one. */
typedef struct adjoin_tensor {
  size_t struct_size;
  /* Null or empty stands for the input, parameter or output at the tensor's place in its list. */
  const char* name;
  adjoin_dtype dtype;
  int32_t rank;
  const int64_t* shape;
  /* Aligned for the dtype. Only an output's is written to. */
  void* data;
  size_t size_bytes;
} adjoin_tensor;

typedef struct adjoin_options {
  size_t struct_size;
  /* "cpu", "cuda", "vulkan" or "webgpu", with an optional ":index"; or "auto". Null is "cpu". */
  const char* device;
  /* "f32", "f16" or "bf16". Null is that of a saved program, and otherwise "f32". */
  const char* precision;
  /* CPU threads for a run. 0 is as many as the process is allowed. */
  int64_t threads;
  /* Refuses a program that needs more bytes than this on the device. 0 is no limit. */
  int64_t memory_limit;
  /* The shapes that an ONNX model leaves open. Only `name`, `rank` and `shape` are read. A saved
   * program's shapes are fixed, so any that are given for one must be its own. */
  const adjoin_tensor* input_shapes;
  size_t input_shape_count;
} adjoin_options;

/* A compiled program and its parameters. */
typedef struct adjoin_program adjoin_program;

/* "major.minor.patch" */
ADJOIN_C_API const char* adjoin_version(void);

/* Why this thread's latest failed call failed; empty if none has. Valid until its next failure. */
ADJOIN_C_API const char* adjoin_last_error(void);

/* Loads a saved program or an ONNX model, compiles it and sets the parameters that it holds.
 * `options` may be null. After a failure, `*program` is null. */
ADJOIN_C_API adjoin_status adjoin_load(const char* path, const adjoin_options* options,
                                       adjoin_program** program);
/* The program keeps no reference to `bytes`. */
ADJOIN_C_API adjoin_status adjoin_load_from_memory(const void* bytes, size_t size,
                                                   const adjoin_options* options,
                                                   adjoin_program** program);
/* Does nothing with null. */
ADJOIN_C_API void adjoin_free(adjoin_program* program);

/* Writes a saved program, with the parameters as they are now. A failure leaves the old file. */
ADJOIN_C_API adjoin_status adjoin_save(const adjoin_program* program, const char* path);

/* Each is 0 for null. */
ADJOIN_C_API size_t adjoin_input_count(const adjoin_program* program);
ADJOIN_C_API size_t adjoin_param_count(const adjoin_program* program);
ADJOIN_C_API size_t adjoin_output_count(const adjoin_program* program);

/* Each fills in all of `tensor` but `struct_size`, with null as `data`. The name and the shape last
 * as long as the program. An output's name may be empty. */
ADJOIN_C_API adjoin_status adjoin_describe_input(const adjoin_program* program, size_t index,
                                                 adjoin_tensor* tensor);
ADJOIN_C_API adjoin_status adjoin_describe_param(const adjoin_program* program, size_t index,
                                                 adjoin_tensor* tensor);
ADJOIN_C_API adjoin_status adjoin_describe_output(const adjoin_program* program, size_t index,
                                                  adjoin_tensor* tensor);

/* Copies the values. A run sees all of the old ones or all of the new, and after a failure none has
 * changed. */
ADJOIN_C_API adjoin_status adjoin_set_params(adjoin_program* program, const adjoin_tensor* params,
                                             size_t count);

/* Takes every input and every output, and returns when the outputs are written. They must not
 * overlap each other or an input. */
ADJOIN_C_API adjoin_status adjoin_run(const adjoin_program* program, const adjoin_tensor* inputs,
                                      size_t input_count, const adjoin_tensor* outputs,
                                      size_t output_count);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*, readability-identifier-naming, performance-enum-size) */

#endif
