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
  KSTAMP_ERROR_INTERNAL = 12,        /* Anything else. */
  KSTAMP_ERROR_WRONG_RESULT = 13     /* A check ran, and the plan failed it. */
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

/* Compiles the kernels of a workload file, or of an .onnx file with default options, on `threads` threads (0:
 * one for each core). A row that fails stops no other, and the first in the file is the call's error.
 * `counts` may be null; it is filled in then too. */
kstamp_status kstamp_warm(const kstamp_runtime* runtime, const char* path, int32_t threads,
                          kstamp_warm_counts* counts, char** message);

typedef struct kstamp_tune_options {
  size_t struct_size;
  int64_t budget_milliseconds; /* 0: no limit. */
  const char* output;          /* Null, or a file to merge the records into, besides the cache. */
  int32_t exhaustive;          /* Not 0: time every candidate, in place of a search. */
  int32_t threads;             /* Kernels to compile at once. 0: one for each core. */
} kstamp_tune_options;

typedef struct kstamp_tune_counts {
  size_t struct_size;
  size_t problems;
  size_t failed;
  size_t incomplete; /* Cut short by the budget, or not begun. The same call goes on from there. */
  size_t trials;
} kstamp_tune_counts;

/* Finds and records the fastest right kernel for each row of a workload file, in a worker process. Failures
 * and `counts` are as for kstamp_warm. `options` may be null. */
kstamp_status kstamp_tune(const kstamp_runtime* runtime, const char* path, const kstamp_tune_options* options,
                          kstamp_tune_counts* counts, char** message);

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

/* A view of device memory, unless a function says that it takes host memory. */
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

enum { KSTAMP_CODE_SOURCE = 1, KSTAMP_CODE_PTX = 2, KSTAMP_CODE_CUBIN = 3 };

/* The code of one of the plan's kernels, in a KSTAMP_CODE_ form. Give *code to kstamp_message_free. A zero
 * byte follows it, which *size does not count. `size` may be null. PTX needs NVRTC. */
kstamp_status kstamp_plan_get_code(const kstamp_plan* plan, size_t index, int32_t form, char** code,
                                   size_t* size, char** message);

/* A kernel of one's own template, compiled and loaded. It may outlive its runtime, and is safe to use from
 * many threads. */
typedef struct kstamp_kernel kstamp_kernel;

/* `json` is a "custom" row of a workload file, and `kernel_count` the number of its entries. A row with a
 * "grid" takes the constants that won in tuning. `source` is null, or the text of the row's "template", which
 * is then only a name. On failure all `kernels` are null. */
kstamp_status kstamp_kernel_create(const kstamp_runtime* runtime, const char* json, const char* source,
                                   kstamp_kernel** kernels, size_t kernel_count, char** message);
void kstamp_kernel_destroy(kstamp_kernel* kernel);

typedef struct kstamp_kernel_info {
  size_t struct_size;
  const char* constants; /* A JSON object. It lasts as long as the kernel. */
  size_t parameter_count;
  int32_t max_threads; /* By __launch_bounds__, or 0. */
  int32_t registers;
  int32_t shared_bytes; /* The static part. */
  int32_t spill_bytes;
  int64_t is_tuned;
} kstamp_kernel_info;

kstamp_status kstamp_kernel_get_info(const kstamp_kernel* kernel, kstamp_kernel_info* info, char** message);
/* Of an integer constant. */
kstamp_status kstamp_kernel_get_constant(const kstamp_kernel* kernel, const char* name, int64_t* value,
                                         char** message);
/* As kstamp_plan_get_code. */
kstamp_status kstamp_kernel_get_code(const kstamp_kernel* kernel, int32_t form, char** code, size_t* size,
                                     char** message);

typedef struct kstamp_geometry {
  size_t struct_size;
  int64_t
      grid[3]; /* In blocks. Set the extents that are not used to 1. With grid[0] 0, nothing is launched. */
  int64_t block[3];
  int64_t cluster[3];   /* In blocks. All 0: none. */
  int64_t shared_bytes; /* Dynamic shared memory. */
  int32_t cooperative;  /* Not 0: all blocks run at once. */
  int32_t dependent;    /* Not 0: programmatic dependent launch. */
} kstamp_geometry;

/* What the kernel's row gives for its constants. */
kstamp_status kstamp_kernel_get_geometry(const kstamp_kernel* kernel, kstamp_geometry* geometry,
                                         char** message);

/* `values[i]` points at the value for parameter i, which has `sizes[i]` bytes. A null `geometry` is the
 * row's. The stream and the guarantees are those of kstamp_plan_run. */
kstamp_status kstamp_kernel_launch(const kstamp_kernel* kernel, void* stream, const kstamp_geometry* geometry,
                                   const void* const* values, const size_t* sizes, size_t count,
                                   char** message);

/* How many blocks of the geometry's size and shared memory an SM runs at once. `sm_count` may be null. */
kstamp_status kstamp_kernel_get_occupancy(const kstamp_kernel* kernel, const kstamp_geometry* geometry,
                                          int32_t* blocks_per_sm, int32_t* sm_count, char** message);

/* These copy between host memory and the start of a __constant__ or __device__ variable. They run in order on
 * `stream`, and wait for it. */
kstamp_status kstamp_kernel_set_variable(const kstamp_kernel* kernel, void* stream, const char* name,
                                         const void* data, size_t bytes, char** message);
kstamp_status kstamp_kernel_get_variable(const kstamp_kernel* kernel, void* stream, const char* name,
                                         void* data, size_t bytes, char** message);

enum { KSTAMP_TENSOR_MAP_BYTES = 128 };

/* Writes a tiled TMA descriptor, a CUtensorMap, to `map`, which needs no alignment. `box` has an extent for
 * each of the tensor's axes, in their order. `swizzle_bytes` is 0, 32, 64 or 128. */
kstamp_status kstamp_tensor_map_encode(const kstamp_runtime* runtime, const kstamp_tensor* tensor,
                                       const int64_t* box, int32_t swizzle_bytes, void* map, char** message);

/* A whole network: named values, and nodes that are ONNX operators of the newest opset. A call that changes
 * it needs it for itself, and changes nothing if it fails. */
typedef struct kstamp_network kstamp_network;

enum { KSTAMP_MAX_RANK = 6 };

/* An empty network. On failure *network is null. */
kstamp_status kstamp_network_create(kstamp_network** network, char** message);

/* `json` is null, or an object with any of these members. On failure *network is null.
 *   "sizes": {"batch": 8}                   symbolic sizes
 *   "shapes": {"image": [8, 3, 224, 224]}   whole shapes of inputs, which set the symbolic sizes in them
 *   "outputs": ["features"]                 values to compute in place of the model's own outputs */
kstamp_status kstamp_network_from_onnx(const char* path, const char* json, kstamp_network** network,
                                       char** message);
void kstamp_network_destroy(kstamp_network* network);

/* The first extent of the first input is the batch. */
kstamp_status kstamp_network_add_input(kstamp_network* network, const char* name, kstamp_dtype dtype,
                                       int32_t rank, const int64_t* shape, char** message);

/* Copies `data`, which is dense and in host memory. */
kstamp_status kstamp_network_add_weight(kstamp_network* network, const char* name, kstamp_dtype dtype,
                                        int32_t rank, const int64_t* shape, const void* data, size_t bytes,
                                        char** message);

/* `inputs` name values, and `results` give names to new ones. A null or empty name leaves an optional one
 * out. `json` is null, or the attributes: {"strides": [2, 2], "alpha": 0.1, "mode": "linear"}. */
kstamp_status kstamp_network_add_node(kstamp_network* network, const char* op, const char* const* inputs,
                                      size_t input_count, const char* json, const char* const* results,
                                      size_t result_count, char** message);

/* Makes a value the next output. */
kstamp_status kstamp_network_add_output(kstamp_network* network, const char* name, char** message);

/* `shape` has room for KSTAMP_MAX_RANK extents. */
kstamp_status kstamp_network_get_shape(const kstamp_network* network, const char* name, int32_t* rank,
                                       int64_t* shape, char** message);

/* A network's kernels, ready to launch. It owns no device memory, may outlive its runtime and its network,
 * and is safe to use from many threads. */
typedef struct kstamp_network_plan kstamp_network_plan;

/* Compiles what is not in the cache, on all cores. `options` may be null, and apply to each launch. `json` is
 * null, or an object with any of these members. On failure *network_plan is null.
 *   "dtype": "f16"                       converts the network, with its inputs and outputs
 *   "math": "tf32"                       for f32 convolutions and linear layers
 *   "channels_last": true                inputs and outputs of three or more axes have axis 1 innermost
 *   "tensors": {"image": {"align": 2}}   "strides" and "align" of inputs and outputs */
kstamp_status kstamp_network_plan_create(const kstamp_runtime* runtime, const kstamp_network* network,
                                         const char* json, const kstamp_plan_options* options,
                                         kstamp_network_plan** network_plan, char** message);
void kstamp_network_plan_destroy(kstamp_network_plan* network_plan);

typedef struct kstamp_network_plan_info {
  size_t struct_size;
  size_t workspace_size; /* In bytes. */
  size_t prepared_size;  /* The bytes that kstamp_network_plan_prepare fills. */
  size_t argument_count; /* The inputs, then the outputs. */
  size_t input_count;
  size_t weight_count; /* The weights that can be replaced. */
  size_t launch_count; /* The fused problems of one run. */
} kstamp_network_plan_info;

kstamp_status kstamp_network_plan_get_info(const kstamp_network_plan* network_plan,
                                           kstamp_network_plan_info* info, char** message);
kstamp_status kstamp_network_plan_get_argument(const kstamp_network_plan* network_plan, size_t index,
                                               kstamp_argument* argument, char** message);
kstamp_status kstamp_network_plan_get_weight(const kstamp_network_plan* network_plan, size_t index,
                                             kstamp_argument* weight, char** message);

/* Puts the weights into `memory` in the form that the kernels read, and makes the plan that runs with them.
 * `memory` is device memory of `prepared_size` bytes; keep it alive and unchanged. `tensors[i]` replaces the
 * weight `names[i]`: it is dense, in host memory, and has that weight's type and shape. Both arrays may be
 * null if `tensor_count` is 0. This compiles nothing, but allocates and waits for the GPU. The new plan is
 * destroyed like any other, and may outlive `network_plan`. On failure *prepared is null. */
kstamp_status kstamp_network_plan_prepare(const kstamp_network_plan* network_plan, void* memory,
                                          size_t memory_size, const char* const* names,
                                          const kstamp_tensor* tensors, size_t tensor_count,
                                          kstamp_network_plan** prepared, char** message);

/* As kstamp_plan_run, with the inputs and then the outputs. The batch may be smaller than the network's. A
 * network with weights runs only through a prepared plan. With more than 64 tensors, this allocates on the
 * host. */
kstamp_status kstamp_network_plan_run(const kstamp_network_plan* network_plan, void* stream, void* workspace,
                                      size_t workspace_size, const kstamp_tensor* tensors,
                                      size_t tensor_count, char** message);

/* Runs the network with its own weights on random inputs, and compares the outputs with those of the
 * reference kernels. `worst_error` may be null; it gets the error as a share of what is allowed. A plan that
 * fails gives KSTAMP_ERROR_WRONG_RESULT. */
kstamp_status kstamp_network_plan_check(const kstamp_network_plan* network_plan, uint64_t seed,
                                        double* worst_error, char** message);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-use-using) */

#endif
