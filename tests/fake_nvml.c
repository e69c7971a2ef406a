/* Stands in for libnvidia-ml.so.1: two GPUs, of which the second is in MIG mode. */
#include <stdio.h>
#include <stdlib.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3, DRIVER_NOT_LOADED = 9 };
typedef struct { unsigned gpu, memory; } Utilization;
typedef struct { unsigned long long total, free, used; } Memory;

static int devices[] = {0, 1};

int nvmlInitWithFlags(unsigned flags) { return getenv("NO_DRIVER") ? DRIVER_NOT_LOADED : SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return SUCCESS; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, int **device) {
    *device = &devices[index];
    return SUCCESS;
}

int nvmlDeviceGetName(int *device, char *name, unsigned size) {
    snprintf(name, size, "Fake GPU %c", 'A' + *device);
    return SUCCESS;
}

int nvmlDeviceGetUtilizationRates(int *device, Utilization *rates) {
    *rates = (Utilization){42, 7};
    return *device ? NOT_SUPPORTED : SUCCESS;
}

int nvmlDeviceGetMemoryInfo(int *device, Memory *memory) {
    *memory = (Memory){16000000000, 10000000000, 6000000000 - *device * 1000000000LL};
    return SUCCESS;
}

int nvmlDeviceGetPowerUsage(int *device, unsigned *milliwatts) {
    *milliwatts = 150000;
    return SUCCESS;
}
