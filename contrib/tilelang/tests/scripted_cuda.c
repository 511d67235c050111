/* A scripted driver and runtime, for one card whose memory is the host's. It cannot run a cubin.
   It logs each launch to the file $DRIVER_LOG, and acts out the kernel `scale` of kernels.py. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// TileLang unloads its modules as the process exits, when there is no log any more.
#define LOG(...) do { \
    FILE *log = getenv("DRIVER_LOG") ? fopen(getenv("DRIVER_LOG"), "a") : NULL; \
    if (log) fprintf(log, __VA_ARGS__), fclose(log); \
} while (0)

int cuInit(unsigned flags) { LOG("init\n"); return 0; }
int cudaSetDevice(int device) { LOG("init\n"); return device; }
int cudaGetDevice(int *device) { return *device = 0; }
int cudaGetLastError(void) { return 0; }
int cudaPeekAtLastError(void) { return 0; }
const char *cudaGetErrorString(int code) { return "scripted"; }
int cuGetErrorName(int code, const char **name) { *name = "SCRIPTED"; return 0; }
int cuFuncSetAttribute(void *function, int which, int value) { return 0; }
int cuModuleUnload(void *module) { return 0; }
int cuModuleLoadData(void **module, const char *image) { *module = (void *)2; return memcmp(image, "\177ELF", 4) != 0; }
int cuModuleGetFunction(char **function, void *module, const char *name) { *function = strdup(name); return 0; }

int cuTensorMapEncodeTiled(void *map, int type, unsigned rank, void *address, const unsigned long *sizes) {
  LOG("map %p %lu,%lu\n", address, sizes[0], sizes[1]);
  return 0;
}

/* The grid's second size picks a fault. The order of the parameters is that of the generated CUDA. */
enum { WRONG = 3, CRASH, IDLE, OVERRUN };
int cuLaunchKernel(const char *function, unsigned x, unsigned fault, unsigned z, unsigned threads, unsigned rows,
                   unsigned layers, unsigned shared, void *stream, void **parameters, void **extra) {
  LOG("launch %s grid %u,%u block %u shared %u stream %zu\n", function, x, fault, threads, shared, (size_t)stream);
  if (strcmp(function, "scale_kernel") || fault == IDLE) return 0;
  if (fault == CRASH) abort();
  float *in = *(float **)parameters[0], *out = *(float **)parameters[1], factor = *(float *)parameters[2];
  int n = *(int *)parameters[3];
  for (int at = 0; at < n; at++) out[at] = factor * in[at] + (fault == WRONG && at == n / 2);
  if (fault == OVERRUN) out[n] = 1.5f;
  return 0;
}

/* TileLang looks for all of these, and the tests call none. */
#define UNUSED(name) int name(void) { abort(); }
UNUSED(cudaGetDeviceCount) UNUSED(cudaDeviceGetAttribute) UNUSED(cudaGetDeviceProperties) UNUSED(cudaMemGetInfo)
UNUSED(cudaMalloc) UNUSED(cudaFree) UNUSED(cudaMallocHost) UNUSED(cudaFreeHost) UNUSED(cudaMemset)
UNUSED(cudaMemsetAsync) UNUSED(cudaMemcpy) UNUSED(cudaMemcpyAsync) UNUSED(cudaMemcpyPeerAsync) UNUSED(cudaStreamCreate)
UNUSED(cudaStreamCreateWithFlags) UNUSED(cudaStreamDestroy) UNUSED(cudaStreamSynchronize) UNUSED(cudaStreamWaitEvent)
UNUSED(cudaEventCreate) UNUSED(cudaEventDestroy) UNUSED(cudaEventRecord) UNUSED(cudaEventSynchronize)
UNUSED(cudaEventElapsedTime) UNUSED(cudaDeviceSynchronize) UNUSED(cudaStreamBeginCapture) UNUSED(cudaStreamEndCapture)
UNUSED(cudaGraphInstantiate) UNUSED(cudaGraphLaunch) UNUSED(cudaGraphDestroy) UNUSED(cudaGraphExecDestroy)
UNUSED(cudaIpcGetMemHandle) UNUSED(cudaIpcOpenMemHandle) UNUSED(cudaIpcCloseMemHandle) UNUSED(cuGetErrorString)
UNUSED(cuCtxGetDevice) UNUSED(cuMemHostGetFlags) UNUSED(cuMemHostGetDevicePointer_v2) UNUSED(cuCtxGetLimit)
UNUSED(cuCtxSetLimit) UNUSED(cuCtxResetPersistingL2Cache) UNUSED(cuDeviceGetName) UNUSED(cuDeviceGetAttribute)
UNUSED(cuModuleLoadDataEx) UNUSED(cuModuleGetGlobal) UNUSED(cuLaunchKernelEx) UNUSED(cuLaunchCooperativeKernel)
UNUSED(cuMemsetD32) UNUSED(cuStreamSetAttribute)
