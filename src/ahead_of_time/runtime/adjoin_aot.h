/* Runs models that `adjoin compile` has made. Link adjoin_aot.cpp once, for any number of them. */
#ifndef ADJOIN_AOT_H
#define ADJOIN_AOT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-use-using,readability-identifier-naming): this is C. */

typedef enum adjoin_aot_status {
  ADJOIN_AOT_OK = 0,
  /* A null, misaligned or overlapping buffer, another model's instance, or too many threads. */
  ADJOIN_AOT_BAD_ARGUMENT = 1,
  /* The object and the runtime come from releases that do not agree. */
  ADJOIN_AOT_WRONG_VERSION = 2,
  /* The processor lacks instructions that the model was compiled for. */
  ADJOIN_AOT_UNSUPPORTED_CPU = 3,
  /* The file of weights cannot be read. `errno` says why. */
  ADJOIN_AOT_FILE_ERROR = 4,
  /* The weights are damaged, or are not those that were written with the object. */
  ADJOIN_AOT_WRONG_WEIGHTS = 5,
  ADJOIN_AOT_OUT_OF_MEMORY = 6,
  ADJOIN_AOT_INDEX_OUT_OF_RANGE = 7,
  /* At half precision, an input holds a number beyond the half's range. */
  ADJOIN_AOT_NUMBER_OUT_OF_RANGE = 8
} adjoin_aot_status;

/* An input or an output: a dense, row-major array. */
typedef struct adjoin_aot_port {
  const char* name;  /* Empty for an output that has none. */
  const char* dtype; /* "f32", "i64", "bool", ... */
  int64_t rank;
  const int64_t* shape;
  int64_t bytes;
  int64_t alignment;
} adjoin_aot_port;

/* Each object file defines one. */
typedef struct adjoin_aot_model {
  int64_t version;
  int64_t input_count;
  const adjoin_aot_port* inputs;
  int64_t output_count;
  const adjoin_aot_port* outputs;
  const void* image; /* For the runtime alone. */
} adjoin_aot_model;

/* A model with its weights, threads and working memory. */
typedef struct adjoin_aot_instance adjoin_aot_instance;

/* Maps the file of weights, and checks all of it against the model. While the instance is open the
   file may be replaced, but not written to. `threads` counts the caller, and 0 means as many as
   the process may use. After an error, `*instance` is null. */
adjoin_aot_status adjoin_aot_open(const adjoin_aot_model* model, const char* weights_path,
                                  int threads, adjoin_aot_instance** instance);

/* The same for that file's contents, which must outlive the instance and start at a multiple of 16
   bytes. A multiple of 64 is faster. */
adjoin_aot_status adjoin_aot_open_memory(const adjoin_aot_model* model, const void* weights,
                                         size_t bytes, int threads, adjoin_aot_instance** instance);

/* Takes a buffer for each of the model's ports. An output overlaps no other buffer, except that it
   may be the input that is donated to it. After an error the outputs hold nothing of use, and the
   instance is as good as before. Any number of threads may run one instance at once. */
adjoin_aot_status adjoin_aot_run(adjoin_aot_instance* instance, const void* const* inputs,
                                 void* const* outputs);

/* The model that it was opened with. Null gives null. */
const adjoin_aot_model* adjoin_aot_model_of(const adjoin_aot_instance* instance);

/* No run may be under way. Null is ignored. */
void adjoin_aot_close(adjoin_aot_instance* instance);

/* What a status means, as a string that lives for ever. */
const char* adjoin_aot_message(adjoin_aot_status status);

/* NOLINTEND(modernize-use-using,readability-identifier-naming) */

#ifdef __cplusplus
}
#endif

#endif
