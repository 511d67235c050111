/* A scripted libnvidia-ml.so.1 with one card. It has queries only, so any attempt to change a setting fails. */
#include <string.h>
#include <time.h>

long reasons, throttled_reads, watts = 300, has_counter = 1, cards = 1, pid_count, pids[8];
static double joules, counted_at;

int nvmlInitWithFlags(unsigned flags) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = cards; return cards ? 0 : 9; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **card) { *card = &cards; return 0; }

/* The card is GPU-card, and its one slice is MIG-slice, which has no clocks. */
static int slice;

int nvmlDeviceGetHandleByUUID(const char *uuid, void **handle) {
  *handle = !strcmp(uuid, "GPU-card") ? (void *)&cards : !strcmp(uuid, "MIG-slice") ? &slice : 0;
  return *handle ? 0 : 6;
}

int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(void *handle, void **card) {
  *card = &cards;
  return handle == &slice ? 0 : 2;
}

int nvmlDeviceGetClockInfo(void *card, int kind, unsigned *mhz) {
  *mhz = kind == 1 ? 1980 : 2619;
  return card == &slice ? 3 : 0;
}

int nvmlDeviceGetTemperature(void *card, int sensor, unsigned *celsius) { *celsius = 61; return 0; }

int nvmlDeviceGetCurrentClocksEventReasons(void *card, unsigned long long *bits) {
  *bits = throttled_reads-- > 0 ? reasons : 1;
  return 0;
}

/* It moves every 10 ms. */
int nvmlDeviceGetTotalEnergyConsumption(void *card, unsigned long long *millijoules) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  double step = now.tv_sec + now.tv_nsec / 10000000 / 100.0;
  joules += watts * (step - counted_at);
  counted_at = step;
  *millijoules = 1000 * joules;
  return has_counter ? 0 : 3;
}

struct process { unsigned pid; unsigned long long memory; unsigned instances[2]; };

int nvmlDeviceGetComputeRunningProcesses_v3(void *card, unsigned *count, struct process *processes) {
  if (card == &slice) return *count = 0;
  *count = pid_count;
  for (int at = 0; processes && at < pid_count; at++) processes[at].pid = pids[at];
  return pid_count && !processes ? 7 : 0;
}
