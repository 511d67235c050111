/* A libamdhip64 on host memory, compiled against HIP's real headers.
   It knows one kernel, double(X, Y, n), and has a clock that only the work on it moves. */
#define _GNU_SOURCE
#define __HIP_PLATFORM_AMD__
#include <dlfcn.h>
#include <hip/hip_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MEMORY (16u << 20)
#define SLOTS 64
enum { WRONG_GRID = 7, FAULTING_GRID = 13 };

typedef struct { void *address; size_t size; int fd; } Block;
typedef struct { enum { COPY, FILL, LAUNCH } kind; void *target, *source; size_t count; unsigned grid; } Step;
typedef struct { int count; Step steps[256]; } Graph;
typedef struct { int pid, fd; size_t size; char unused[47], last; } Handle;

static Block blocks[SLOTS];
static Graph *recording;
static hipStream_t recorded_stream;
static double now_us;
static size_t used;
static int device;

/* For the tests to read and set. */
int last_error, live_objects, broken, no_sharing, version = 70100000;
size_t last_fill_bytes;

static hipError_t fail(hipError_t code) { return last_error = code; }

static void run(Step step) {
  now_us += 1000; /* So that a copy or a flush inside a span shows. */
  if (step.kind == COPY) memmove(step.target, step.source, step.count);
  if (step.kind == FILL) memset(step.target, 0, last_fill_bytes = step.count);
  if (step.kind != LAUNCH) return;
  if (step.grid == FAULTING_GRID) { /* ROCm ends the process. */
    fputs("Memory access fault by GPU node-1\n", stderr);
    abort();
  }
  for (size_t i = 0; i < step.count; i++)
    ((float *)step.target)[i] = ((float *)step.source)[i] * (step.grid == WRONG_GRID ? 3 : 2);
  now_us += 10.0 * step.grid - 1000;
}

static hipError_t submit(Step step, hipStream_t stream) {
  if (!recording) run(step);
  else if (stream != recorded_stream || recording->count == 256) return fail(hipErrorStreamCaptureImplicit);
  else recording->steps[recording->count++] = step;
  return hipSuccess;
}

static Block *find(void *address) {
  for (Block *block = blocks; block < blocks + SLOTS; block++)
    if (block->address == address) return block;
  return NULL;
}

static hipError_t map(void **address, int fd, size_t size) {
  *address = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (*address == MAP_FAILED) return fail(hipErrorInvalidValue);
  *find(NULL) = (Block){*address, size, fd};
  used += size, live_objects++;
  return hipSuccess;
}

hipError_t hipMalloc(void **address, size_t size) {
  if (size > MEMORY - used) return fail(hipErrorOutOfMemory);
  int fd = memfd_create("scripted-hip", MFD_CLOEXEC);
  return ftruncate(fd, size) ? fail(hipErrorOutOfMemory) : map(address, fd, size);
}

hipError_t hipFree(void *address) {
  Block *block = find(address);
  if (!block) return fail(hipErrorInvalidValue);
  munmap(address, block->size), close(block->fd);
  used -= block->size, live_objects--, block->address = NULL;
  return hipSuccess;
}

hipError_t hipIpcGetMemHandle(hipIpcMemHandle_t *handle, void *address) {
  Block *block = find(address);
  if (!block || no_sharing) return fail(hipErrorInvalidValue);
  memcpy(handle, &(Handle){getpid(), block->fd, block->size, .last = 1}, sizeof *handle);
  return hipSuccess;
}

hipError_t hipIpcOpenMemHandle(void **address, hipIpcMemHandle_t given, unsigned flags) {
  Handle handle;
  char path[64];
  memcpy(&handle, &given, sizeof handle);
  if (flags != hipIpcMemLazyEnablePeerAccess || !handle.last) return fail(hipErrorInvalidValue);
  sprintf(path, "/proc/%d/fd/%d", handle.pid, handle.fd);
  FILE *file = fopen(path, "r+");
  if (!file) return fail(hipErrorInvalidHandle);
  int fd = dup(fileno(file));
  fclose(file);
  return map(address, fd, handle.size);
}

hipError_t hipIpcCloseMemHandle(void *address) { return hipFree(address); }
hipError_t hipMemGetInfo(size_t *free, size_t *total) { *total = MEMORY, *free = MEMORY - used; return 0; }

hipError_t hipMemcpyDtoDAsync(hipDeviceptr_t target, hipDeviceptr_t source, size_t size, hipStream_t stream) {
  return submit((Step){COPY, target, source, size}, stream);
}

hipError_t hipMemsetD32Async(hipDeviceptr_t target, int value, size_t count, hipStream_t stream) {
  return value ? fail(hipErrorNotSupported) : submit((Step){FILL, target, NULL, 4 * count}, stream);
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned x, unsigned y, unsigned z, unsigned threads,
                                 unsigned ty, unsigned tz, unsigned shared, hipStream_t stream, void **args,
                                 void **extra) {
  if (threads % 64) return fail(hipErrorInvalidConfiguration);
  return submit((Step){LAUNCH, *(void **)args[1], *(void **)args[0], *(int *)args[2], x}, stream);
}

hipError_t hipModuleLaunchCooperativeKernel(hipFunction_t function, unsigned x, unsigned y, unsigned z,
                                            unsigned threads, unsigned ty, unsigned tz, unsigned shared,
                                            hipStream_t stream, void **args) {
  return hipModuleLaunchKernel(function, x, y, z, threads, ty, tz, shared, stream, args, NULL);
}

static hipError_t make(void *object, size_t size) { *(void **)object = calloc(1, size), live_objects++; return 0; }
static hipError_t drop(void *object) { free(object), live_objects--; return 0; }

hipError_t hipEventCreateWithFlags(hipEvent_t *event, unsigned flags) {
  return flags == hipEventDisableSystemFence ? make(event, sizeof(double)) : fail(hipErrorInvalidValue);
}
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) { *(double *)event = now_us; return 0; }
hipError_t hipEventDestroy(hipEvent_t event) { return drop(event); }
hipError_t hipEventElapsedTime(float *ms, hipEvent_t start, hipEvent_t end) {
  *ms = (*(double *)end - *(double *)start) / 1000;
  return 0;
}

hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode) {
  if (!stream || recording || mode != hipStreamCaptureModeRelaxed) return fail(hipErrorStreamCaptureUnsupported);
  recorded_stream = stream;
  return make(&recording, sizeof(Graph));
}
hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t *graph) {
  *graph = (hipGraph_t)recording, recording = NULL;
  return 0;
}
hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t *executable, hipGraph_t graph, unsigned long long flags) {
  make(executable, sizeof(Graph));
  memcpy(*executable, graph, sizeof(Graph));
  return 0;
}
hipError_t hipGraphLaunch(hipGraphExec_t executable, hipStream_t stream) {
  Graph *graph = (Graph *)executable;
  for (int i = 0; i < graph->count; i++) run(graph->steps[i]);
  return 0;
}
hipError_t hipGraphDestroy(hipGraph_t graph) { return drop(graph); }
hipError_t hipGraphExecDestroy(hipGraphExec_t executable) { return drop(executable); }

hipError_t hipStreamCreate(hipStream_t *stream) { *stream = (hipStream_t)0x700000007; return 0; }
hipError_t hipLaunchHostFunc(hipStream_t stream, hipHostFn_t function, void *data) { function(data); return 0; }
hipError_t hipDeviceSynchronize(void) { return broken ? fail(hipErrorIllegalAddress) : hipSuccess; }
hipError_t hipGetDevice(int *index) { *index = device; return 0; }
hipError_t hipGetDeviceCount(int *count) { *count = 2; return 0; }
hipError_t hipDeviceGetUuid(hipUUID *uuid, hipDevice_t index) {
  memcpy(uuid->bytes, index ? "00000000000000a0" : "00000000000000b1", 16);
  return 0;
}
hipError_t hipSetDevice(int index) { return index > 1 ? fail(hipErrorInvalidDevice) : (device = index, hipSuccess); }
hipError_t hipDeviceGetPCIBusId(char *text, int size, int index) {
  snprintf(text, size, "0000:%02x:00.0", 0xc1 + index);
  return 0;
}
hipError_t hipRuntimeGetVersion(int *number) { *number = version; return 0; }
hipError_t hipDriverGetVersion(int *number) { *number = version; return 0; }
hipError_t hipGetLastError(void) { hipError_t code = last_error; last_error = 0; return code; }
const char *hipGetErrorString(hipError_t code) { return code == hipErrorIllegalAddress ? "illegal access" : "refused"; }

/* The rest is for Triton's loader and launcher. */
hipError_t hipGetDeviceProperties(hipDeviceProp_t *card, int index) {
  *card = (hipDeviceProp_t){.sharedMemPerBlock = 64 << 10, .warpSize = 64, .cooperativeLaunch = 1};
  strcpy(card->gcnArchName, "gfx942:sramecc+:xnack-");
  return 0;
}
hipError_t hipModuleLoadDataEx(hipModule_t *module, const void *image, unsigned count, hipJitOption *options,
                               void **values) {
  const unsigned char *elf = image; /* Its machine is AMDGPU, and its flags name gfx942. */
  *module = (hipModule_t)1;
  return elf[18] == 224 && elf[48] == 0x4c ? hipSuccess : fail(hipErrorNoBinaryForGpu);
}
hipError_t hipModuleUnload(hipModule_t module) { return 0; }
hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name) {
  *function = (hipFunction_t)1;
  return 0;
}
hipError_t hipFuncGetAttribute(int *value, hipFunction_attribute which, hipFunction_t function) {
  *value = which == HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : which == HIP_FUNC_ATTRIBUTE_NUM_REGS ? 24 : 0;
  return 0;
}
hipError_t hipPointerGetAttribute(void *value, hipPointer_attribute which, hipDeviceptr_t address) {
  *(void **)value = address;
  return 0;
}

static hipError_t unscripted(void) { return fail(hipErrorNotSupported); }

hipError_t hipGetProcAddress(const char *name, void **function, int version, uint64_t flags,
                             hipDriverProcAddressQueryResult *status) {
  Dl_info self;
  dladdr(unscripted, &self);
  *function = dlsym(dlopen(self.dli_fname, RTLD_LAZY), name);
  if (!strcmp(name, "hipGetDeviceProperties")) *function = hipGetDeviceProperties; /* The header renames it. */
  if (!*function) *function = unscripted;
  return 0;
}

/* Triton 3.4 asks for the old record, under the name that the header has taken away. */
#undef hipGetDeviceProperties
#include <hip/hip_deprecated.h>
hipError_t hipGetDeviceProperties(hipDeviceProp_tR0000 *card, int index) {
  *card = (hipDeviceProp_tR0000){.sharedMemPerBlock = 64 << 10, .warpSize = 64};
  strcpy(card->gcnArchName, "gfx942:sramecc+:xnack-");
  return 0;
}
