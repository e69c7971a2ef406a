/* Stands in for libnvidia-ml.so.1, with three GPUs:
 *   0  has timestamped samples, and runs the pid in the file $FAKE_PID_FILE beside a stranger
 *   1  is in MIG mode
 *   2  has no samples and a garbled name, gives the pids of another namespace, and is lost once $FAKE_LOST_FILE exists
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
#include <unistd.h>

enum { SUCCESS, NOT_SUPPORTED = 3, NO_PERMISSION, NOT_FOUND = 6, TOO_SMALL, NO_DRIVER = 9, LOST = 15 };
enum { WITH_SAMPLES, MIG, VANISHING };
typedef unsigned long long u64;
typedef struct { unsigned gpu, memory; } Utilization;
typedef struct { u64 total, free, used; } Memory;
typedef struct { u64 stamp; union { unsigned percent; u64 widest; }; } Sample;
typedef struct { unsigned pid; u64 memory; unsigned instance[2]; } Process;

static int devices[] = {WITH_SAMPLES, MIG, VANISHING};

static int state(int *device) {
    const char *file = getenv("FAKE_LOST_FILE");
    return *device == VANISHING && file && !access(file, F_OK) ? LOST : SUCCESS;
}

int nvmlInitWithFlags(unsigned flags) { return getenv("NO_DRIVER") ? NO_DRIVER : SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 3; return SUCCESS; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, int **device) {
    *device = &devices[index];
    return SUCCESS;
}

int nvmlDeviceGetName(int *device, char *name, unsigned size) {
    snprintf(name, size, "Fake GPU %c", *device == 2 ? 0xf8 : 'A' + *device);
    return SUCCESS;
}

int nvmlDeviceGetUUID(int *device, char *uuid, unsigned size) {
    snprintf(uuid, size, "GPU-0000000%d-aaaa-bbbb-cccc-dddddddddddd", *device);
    return SUCCESS;
}

int nvmlDeviceGetUtilizationRates(int *device, Utilization *rates) {
    *rates = (Utilization){77, 7};
    return *device == MIG ? NOT_SUPPORTED : state(device);
}

/* One every 20 ms. */
int nvmlDeviceGetSamples(int *device, int type, u64 since, int *kind, unsigned *count, Sample *samples) {
    if (*device != WITH_SAMPLES) return state(device) ? LOST : NOT_SUPPORTED;
    struct timeval time;
    gettimeofday(&time, NULL);
    u64 now = time.tv_sec * 1000000ULL + time.tv_usec;
    unsigned found = 0;
    for (u64 stamp = (since / 20000 + 1) * 20000; stamp <= now && found < 100; stamp += 20000, found++)
        if (samples) samples[found] = (Sample){stamp, {42}};
    *kind = 1;
    *count = samples ? found : 100;
    return found ? SUCCESS : NOT_FOUND;
}

int nvmlDeviceGetMemoryInfo(int *device, Memory *memory) {
    *memory = (Memory){16000000000, 10000000000, 6000000000 - *device * 1000000000LL};
    return state(device);
}

int nvmlDeviceGetPowerUsage(int *device, unsigned *milliwatts) { *milliwatts = 150000; return state(device); }
int nvmlDeviceGetClockInfo(int *device, int type, unsigned *mhz) { *mhz = 1410; return state(device); }

int nvmlDeviceGetCurrentClocksThrottleReasons(int *device, u64 *reasons) {
    *reasons = *device == WITH_SAMPLES ? 0x4 : 0x1;
    return state(device);
}

int nvmlDeviceGetComputeRunningProcesses_v3(int *device, unsigned *count, Process *processes) {
    if (*device == MIG) return NO_PERMISSION;
    if (state(device)) return LOST;
    unsigned pid = 4000001;
    FILE *file = *device == WITH_SAMPLES && getenv("FAKE_PID_FILE") ? fopen(getenv("FAKE_PID_FILE"), "r") : NULL;
    if (file) {
        if (fscanf(file, "%u", &pid) != 1) pid = 4000001;
        fclose(file);
    }
    *count = 3;
    if (!processes) return TOO_SMALL;
    processes[0] = (Process){pid, 2000000000};
    processes[1] = (Process){4000002, 3000000000};
    processes[2] = (Process){4000003, -1};  /* The driver does not know. */
    return SUCCESS;
}
