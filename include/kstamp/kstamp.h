/* The C interface, in C99. docs/c.md is the guide.
 *
 * A function that can fail returns a status. If `message` is not null, *message becomes null on success, and
 * else an account of the failure, which the caller gives to kstamp_message_free.
 *
 * Zero each struct, then set its `struct_size` to its sizeof. Later releases add members only at the end, and
 * zero keeps the earlier behaviour. No number here ever changes. */
#ifndef KSTAMP_KSTAMP_H
#define KSTAMP_KSTAMP_H

#include <stddef.h>
#include <stdint.h>

#include "kstamp/version.h"

/* NOLINTBEGIN(modernize-use-using) */
#ifdef __cplusplus
extern "C" {
#endif

/* Later releases may add codes. */
typedef int32_t kstamp_status;
enum {
  KSTAMP_OK = 0,
  KSTAMP_ERROR_INVALID = 1,          /* An argument, descriptor or tensor is wrong in itself. */
  KSTAMP_ERROR_UNSUPPORTED = 2,      /* Valid, but this plan, GPU or release cannot serve it. */
  KSTAMP_ERROR_BUFFER_TOO_SMALL = 3, /* A tensor's buffer or the workspace is too short. */
  KSTAMP_ERROR_BAD_FILE = 4,         /* A file is missing, malformed or damaged. */
  KSTAMP_ERROR_COMPILE_FAILED = 5,   /* The message carries the compiler's log. */
  KSTAMP_ERROR_NO_COMPILER = 6,      /* A kernel must be compiled, and NVRTC was not found. */
  KSTAMP_ERROR_NO_DEVICE = 7,        /* There is no driver or GPU, or the plan is for a named target. */
  KSTAMP_ERROR_DRIVER = 8,           /* A Driver API call failed. */
  KSTAMP_ERROR_CACHE = 9,            /* The disk cache could not do what was demanded of it. */
  KSTAMP_ERROR_NOT_CACHED = 10,      /* Compiling is switched off, and no warmed kernel serves. */
  KSTAMP_ERROR_OUT_OF_MEMORY = 11,   /* On the host. */
  KSTAMP_ERROR_INTERNAL = 12         /* Anything else. */
};

/* Takes null too, as the destroy functions do. */
void kstamp_message_free(char* message);

/* A GPU, or a named target, and a kernel cache. Safe to use from many threads. */
typedef struct kstamp_runtime kstamp_runtime;

/* What to do when the kernel of first choice is in no cache. */
enum {
  KSTAMP_ON_MISS_DEFAULT = 0,    /* Compile, or substitute if KSTAMP_NO_COMPILE is 1. */
  KSTAMP_ON_MISS_COMPILE = 1,    /* On a host with no NVRTC this substitutes. */
  KSTAMP_ON_MISS_SUBSTITUTE = 2, /* Take any warmed kernel that is legal. */
  KSTAMP_ON_MISS_FAIL = 3
};

typedef struct kstamp_runtime_options {
  size_t struct_size;
  /* Compile for this target ("h100", "sm_80", or a description that `kstamp doctor` prints), with no GPU:
   * plans fill the cache, and cannot run. Null: the GPU of the calling thread's CUDA context, or GPU 0 where
   * there is none. */
  const char* target;
  const char* cache_dir; /* Null: KSTAMP_CACHE_DIR, else `kstamp` in the XDG cache folder. */
  int32_t on_miss;
  int32_t must_store; /* Not 0: a kernel that cannot be written to disk is an error, not a warning. */
} kstamp_runtime_options;

/* `options` may be null. On failure *runtime is null. */
kstamp_status kstamp_runtime_create(const kstamp_runtime_options* options, kstamp_runtime** runtime,
                                    char** message);
void kstamp_runtime_destroy(kstamp_runtime* runtime);

typedef struct kstamp_warm_counts {
  size_t struct_size;
  size_t problems;
  size_t failed;
  size_t compiled; /* Kernels that the runtime compiled during the call. */
} kstamp_warm_counts;

/* Compiles the kernels of a workload file on `threads` threads (0: one for each core). A row that fails stops
 * no other, and the first in the file is the call's error. `counts` may be null; it is filled in then too. */
kstamp_status kstamp_warm(const kstamp_runtime* runtime, const char* path, int32_t threads,
                          kstamp_warm_counts* counts, char** message);

/* The kernels for one problem, ready to launch. It owns no device memory, may outlive its runtime, and is
 * safe to use from many threads. */
typedef struct kstamp_plan kstamp_plan;

typedef struct kstamp_plan_options {
  size_t struct_size;
  size_t max_workspace;    /* In bytes. It counts only with `limit_workspace`. */
  int32_t limit_workspace; /* Not 0: take no kernel that needs more than `max_workspace`. */
  int32_t deterministic;   /* Not 0: take no kernel whose result depends on the order of threads. */
} kstamp_plan_options;

/* `json` is one row of a workload file. This compiles what is not in the cache. `options` may be null. On
 * failure *plan is null. */
kstamp_status kstamp_plan_create(const kstamp_runtime* runtime, const char* json,
                                 const kstamp_plan_options* options, kstamp_plan** plan, char** message);
void kstamp_plan_destroy(kstamp_plan* plan);

typedef struct kstamp_plan_info {
  size_t struct_size;
  const char* sku;       /* Which kernel runs, in words. It lasts as long as the plan. */
  size_t workspace_size; /* In bytes. */
  size_t argument_count;
  size_t prepared_size; /* The bytes that kstamp_plan_prepare fills; may be 0. */
} kstamp_plan_info;

kstamp_status kstamp_plan_get_info(const kstamp_plan* plan, kstamp_plan_info* info, char** message);

typedef int32_t kstamp_dtype;
enum { KSTAMP_F16 = 1, KSTAMP_BF16 = 2, KSTAMP_F32 = 3, KSTAMP_F64 = 4, KSTAMP_I32 = 5, KSTAMP_I64 = 6 };

/* One tensor that a plan takes, at the largest size that it runs. The pointers last as long as the plan. */
typedef struct kstamp_argument {
  size_t struct_size;
  const char* name;
  kstamp_dtype dtype;
  int32_t rank;
  const int64_t* shape;
  const int64_t* strides; /* In elements. */
  size_t bytes;           /* What to allocate. */
  int32_t align;          /* The address must be a multiple of this many bytes. */
  int32_t is_output;
  int64_t is_constant; /* Not 0: kstamp_plan_prepare takes it. */
} kstamp_argument;

kstamp_status kstamp_plan_get_argument(const kstamp_plan* plan, size_t index, kstamp_argument* argument,
                                       char** message);

/* A view of device memory. */
typedef struct kstamp_tensor {
  size_t struct_size;
  const void* data;
  kstamp_dtype dtype;
  int32_t rank;
  const int64_t* shape;
  const int64_t* strides; /* In elements. Null: dense. */
  size_t bytes;           /* How far the buffer reaches from `data`. 0: not known. */
} kstamp_tensor;

/* Checks the tensors, given in the order of the plan's arguments, and launches on `stream`: a CUstream or
 * cudaStream_t of the plan's GPU, or null for the legacy default stream of the calling thread's context. A
 * launch that would go to another GPU is KSTAMP_ERROR_DRIVER. The workspace is device memory, and needs no
 * alignment or zeroing. Unless it fails, this does not allocate, lock or wait, and it is safe in graph
 * capture. */
kstamp_status kstamp_plan_run(const kstamp_plan* plan, void* stream, void* workspace, size_t workspace_size,
                              const kstamp_tensor* tensors, size_t tensor_count, char** message);

/* The checks of kstamp_plan_run, with no launch. It needs no GPU. */
kstamp_status kstamp_plan_can_implement(const kstamp_plan* plan, void* workspace, size_t workspace_size,
                                        const kstamp_tensor* tensors, size_t tensor_count, char** message);

/* Copies constant weights to `memory` in the form that the kernels read, on `stream`, and makes a plan whose
 * runs use that copy. `tensors` are the arguments that are `is_constant`, in their order. `memory` is
 * device memory of `prepared_size` bytes, and needs no alignment. The new plan runs with those very tensors
 * alone; keep them and `memory` alive and unchanged. It is destroyed like any other, and may outlive `plan`.
 * On failure *prepared is null. */
kstamp_status kstamp_plan_prepare(const kstamp_plan* plan, void* stream, void* memory, size_t memory_size,
                                  const kstamp_tensor* tensors, size_t tensor_count, kstamp_plan** prepared,
                                  char** message);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-use-using) */

#endif
