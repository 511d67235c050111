/* A scripted libcuda.so.1. It runs nothing, and appends what it is asked to do to the file $DRIVER_LOG.
   Every function of the driver API that is not here is generated as one that succeeds. */
#include <cuda.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int faulted;
static unsigned long long *released, ticket;

static int held(void) { return released && *released < ticket; }

static CUresult note(const char *format, ...) {
  FILE *log = fopen(getenv("DRIVER_LOG"), "a");
  va_list values;
  va_start(values, format);
  vfprintf(log, format, values);
  va_end(values);
  fclose(log);
  return faulted ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) { *context = (CUcontext)1; return 0; }
CUresult cuStreamCreate(CUstream *stream, unsigned flags) { *stream = (CUstream)7; return 0; }
CUresult cuMemGetInfo(size_t *free, size_t *total) { *free = *total = 64 << 20; return 0; }
CUresult cuEventElapsedTime(float *ms, CUevent start, CUevent end) { *ms = 0.125f; return 0; }
CUresult cuGetErrorName(CUresult code, const char **name) { *name = "SCRIPTED"; return 0; }
CUresult cuGetErrorString(CUresult code, const char **text) { *text = "an illegal memory access"; return 0; }
CUresult cuCtxSynchronize(void) { return note(held() ? "sync behind a closed gate\n" : "sync\n"); }
CUresult cuEventRecord(CUevent event, CUstream stream) { return note(held() ? "event, held\n" : "event\n"); }
CUresult cuMemHostAlloc(void **memory, size_t size, unsigned flags) { *memory = malloc(size); return 0; }
CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *size, CUdeviceptr address) { *size = 1 << 20; return 0; }
CUresult cuMemFree(CUdeviceptr address) { return note("free\n"); }
CUresult cuIpcCloseMemHandle(CUdeviceptr address) { return note("close\n"); }

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) {
  *value = which == CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR ? 2048 : 232448;
  return 0;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads, size_t shared) {
  *blocks = 4;
  return 0;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute which, CUfunction function) {
  *value = which == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : which == CU_FUNC_ATTRIBUTE_NUM_REGS ? 40 : 0;
  return 0;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) { *address = 0x500000000; return note("allocate\n"); }

CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *memory, unsigned flags) {
  *address = (CUdeviceptr)memory;
  return 0;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags) {
  *address = (CUdeviceptr)handle.reserved[63] << 32;
  return 0;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute which, CUdeviceptr address) {
  *(CUdeviceptr *)value = address;
  return 0;
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr target, CUdeviceptr source, size_t size, CUstream stream) {
  return note("copy %llx to %llx\n", source, target);
}

CUresult cuMemsetD32Async(CUdeviceptr address, unsigned value, size_t count, CUstream stream) {
  return note("zero %zu\n", 4 * count);
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  *function = (CUfunction)(size_t)(!strcmp(name, "demote") ? 2 : !strcmp(name, "gate") ? 3 : 1);
  return 0;
}

/* The worker's own kernels come this way. */
CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned rows,
                        unsigned layers, unsigned shared, CUstream stream, void **parameters, void **extra) {
  if (function == (CUfunction)3) {
    if (held()) note("gate behind a closed gate\n");
    released = *(unsigned long long **)parameters[0];
    ticket = *(unsigned long long *)parameters[1];
  }
  if (function != (CUfunction)2) return 0;
  return note("demote %llu lines at %llx\n", *(CUdeviceptr *)parameters[1], *(CUdeviceptr *)parameters[0]);
}

/* A grid of 13 makes an illegal access. */
CUresult cuLaunchKernelEx(const CUlaunchConfig *launch, CUfunction function, void **parameters, void **extra) {
  note("launch grid %u threads %u stream %p on %llx\n", launch->gridDimX, launch->blockDimX, (void *)launch->hStream,
       *(CUdeviceptr *)parameters[0]);
  faulted |= launch->gridDimX == 13;
  return 0;
}
