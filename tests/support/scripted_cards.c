/* A scripted libcuda.so.1 with three devices, of which the last is a MIG instance. Like the real one, it reads
   CUDA_VISIBLE_DEVICES once, as it starts. Every byte of a device's UUID is 0xa0 plus its number. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DEVICES = 3, MIG = 2, NO_DEVICE = 100, INVALID_DEVICE = 101 };
static int visible[DEVICES], count = -1;

static int names(const char *word, int device) {
  char uuid[48];
  char *end = uuid + sprintf(uuid, device == MIG ? "MIG-" : "GPU-");
  for (int at = 0; at < 16; at++) end += sprintf(end, at > 2 && at < 12 && at % 2 == 0 ? "-a%d" : "a%d", device);
  return !strcmp(word, uuid) || (word[0] == '0' + device && !word[1]);
}

int cuInit(unsigned flags) {
  if (count < 0) {
    const char *words = getenv("CUDA_VISIBLE_DEVICES");
    count = 0;
    for (char *word = strtok(strdup(words ? words : "0,1,2"), ","); word; word = strtok(NULL, ","))
      for (int device = 0; device < DEVICES; device++)
        if (names(word, device)) visible[count++] = device;
  }
  return count ? 0 : NO_DEVICE;
}

int cuDeviceGetCount(int *result) { *result = count; return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return index < count ? 0 : INVALID_DEVICE; }
int cuDeviceGetUuid_v2(char *uuid, int device) { memset(uuid, 0xa0 + visible[device], 16); return 0; }

int cuDeviceGetName(char *name, int size, int device) {
  snprintf(name, size, visible[device] == MIG ? "NVIDIA H100 MIG 1g.10gb" : "NVIDIA H100");
  return 0;
}

int cuDevicePrimaryCtxRetain(void **context, int device) { *context = &visible[device]; return 0; }
int cuGetErrorName(int code, const char **name) { *name = "SCRIPTED"; return 0; }
int cuGetErrorString(int code, const char **text) { *text = "no such device"; return 0; }
