/* A scripted libcuda.so.1 for one card like an H100, whose memory is the host's. It cannot run a cubin.
   It logs each launch to the file $DRIVER_LOG, and acts out the kernel `axpy` of scripted_card.py. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CONTEXT ((void *)1)
static __thread int depth;

struct function { char name[256]; int dynamic_bytes; };

int cuInit(unsigned flags) {
  FILE *log = fopen(getenv("DRIVER_LOG"), "a");
  fputs("init\n", log);
  return fclose(log);
}
/* cuda.bindings finds every function this way. */
int cuGetProcAddress_v2(const char *name, void **found, int version, unsigned long long flags, void *status) {
  *found = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
  return *found ? 0 : 500;
}
int cuDriverGetVersion(int *version) { *version = 13000; return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { *context = CONTEXT; return 0; }
int cuCtxGetCurrent(void **context) { *context = depth ? CONTEXT : NULL; return 0; }
int cuCtxPushCurrent_v2(void *context) { depth++; return 0; }
int cuCtxPopCurrent_v2(void **context) { depth--; return 0; }
int cuGetErrorName(int code, const char **name) { *name = "SCRIPTED"; return 0; }
int cuGetErrorString(int code, const char **text) { *text = code == 201 ? "no context" : "invalid value"; return 0; }
int cuFuncGetAttribute(int *value, int which, void *function) { *value = which == 0 ? 512 : 0; return 0; }
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, void *f, int threads, size_t shared) { *blocks = 4; return 0; }

int cuDeviceGetAttribute(int *value, int which, int device) {
  *value = which == 16 ? 132 : which == 39 ? 2048 : which == 75 ? 9 : which == 97 ? 232448 : 0;
  return 0;
}

int cuModuleLoadData(void **module, const char *image) {
  *module = (void *)2;
  return !depth ? 201 : memcmp(image, "\177ELF", 4) ? 1 : 0;
}

int cuModuleGetFunction(struct function **function, void *module, const char *name) {
  *function = calloc(1, sizeof **function);
  strncpy((*function)->name, name, 255);
  (*function)->dynamic_bytes = 48 << 10;
  return 0;
}

int cuFuncSetAttribute(struct function *function, int which, int value) {
  function->dynamic_bytes = value;
  return which != 8 || value > 232448;
}

/* With 96 threads `axpy` is wrong, and with 13 it crashes. Of `echo`, the first 8 bytes of each parameter are logged. */
int cuLaunchKernel(struct function *function, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned rows,
                   unsigned layers, unsigned shared, void *stream, void **parameters, void **extra) {
  if (!depth) return 201;
  if (!x || shared > (unsigned)function->dynamic_bytes) return 1;
  FILE *log = fopen(getenv("DRIVER_LOG"), "a");
  fprintf(log, "launch %s grid %u,%u,%u block %u,%u,%u shared %u stream %zu", function->name, x, y, z, threads, rows,
          layers, shared, (size_t)stream);
  for (int at = 0; strstr(function->name, "echo") && at < 2; at++)
    fprintf(log, " %llx", *(unsigned long long *)parameters[at]);
  fputs("\n", log);
  fclose(log);
  if (strstr(function->name, "axpy")) {
    float *in = *(float **)parameters[0], *out = *(float **)parameters[1], scale = *(float *)parameters[2];
    if (threads == 13) abort();
    for (int at = 0; at < *(int *)parameters[3] && at < x * threads; at++) out[at] += scale * in[at] + (threads == 96);
  }
  return 0;
}
