/* A stand-in for libnvidia-ml.so.1, for the real pynvml and for Slurm's gpu_nvml.so.
 *
 * It answers from the folder $SIM_NVML: one folder a GPU, named by its index, and one file a value.
 * A missing file is NOT_SUPPORTED, "!15" is error 15, "!hang" never returns and "!crash" aborts.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, UNKNOWN = 999 };

/* 0 is the system; otherwise (index + 1) * 256, plus slot + 1 for a MIG device. */
typedef uintptr_t device;
typedef struct { char legacy[16]; unsigned domain, bus, dev, id, subsystem; char bus_id[32]; } pci_info;
typedef struct { unsigned engines[6], gpu_slices, compute_slices; unsigned long long memory_mib; } attributes;

#define TRY(call) do { int status = (call); if (status) return status; } while (0)

static FILE *open_value(device d, const char *key, const char *mode) {
    char path[4096];
    const char *root = getenv("SIM_NVML");
    if (!root) return NULL;
    int index = d / 256 - 1, slot = d % 256 - 1;
    if (!d) snprintf(path, sizeof path, "%s/%s", root, key);
    else if (slot < 0) snprintf(path, sizeof path, "%s/%d/%s", root, index, key);
    else snprintf(path, sizeof path, "%s/%d/mig%d/%s", root, index, slot, key);
    return fopen(path, mode);
}

static int text(device d, const char *key, char *out, unsigned size) {
    FILE *file = open_value(d, key, "r");
    if (!file) return NOT_SUPPORTED;
    out[fread(out, 1, size - 1, file)] = 0;
    fclose(file);
    while (!strcmp(out, "!hang")) pause();
    if (!strcmp(out, "!crash")) abort();
    return out[0] == '!' ? atoi(out + 1) : SUCCESS;
}

static int number(device d, const char *key, unsigned *out) {
    char value[32];
    TRY(text(d, key, value, sizeof value));
    *out = atoi(value);
    return SUCCESS;
}

static int gate(device d, const char *key) {
    unsigned ignored;
    int status = number(d, key, &ignored);
    return status == NOT_SUPPORTED ? SUCCESS : status;
}

static int set(device d, const char *key, unsigned value) {
    unsigned ignored;
    TRY(number(d, "may_set", &ignored));
    FILE *file = open_value(d, key, "w");
    if (!file) return UNKNOWN;
    fprintf(file, "%u", value);
    fclose(file);
    return SUCCESS;
}

static int address(device d, const char *key, pci_info *out) {
    char value[32];
    TRY(text(d, key, value, sizeof value));
    memset(out, 0, sizeof *out);
    sscanf(value, "%x:%x:%x", &out->domain, &out->bus, &out->dev);
    snprintf(out->legacy, sizeof out->legacy, "%04X:%02X:%02X.0", out->domain & 0xffff, out->bus, out->dev);
    snprintf(out->bus_id, sizeof out->bus_id, "%08X:%02X:%02X.0", out->domain, out->bus, out->dev);
    return SUCCESS;
}

static const char *lane_key(unsigned lane, const char *what) {
    static char key[64];
    snprintf(key, sizeof key, "lane%u_%s", lane, what);
    return key;
}

int nvmlInit_v2(void) { return gate(0, "init"); }
int nvmlInitWithFlags(unsigned flags) { return nvmlInit_v2(); }
int nvmlShutdown(void) { return SUCCESS; }
const char *nvmlErrorString(int status) { return "simulated error"; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { return text(0, "driver", out, size); }
int nvmlSystemGetNVMLVersion(char *out, unsigned size) { return text(0, "driver", out, size); }
int nvmlDeviceGetCount_v2(unsigned *out) { return number(0, "count", out); }
int nvmlDeviceGetName(device d, char *out, unsigned size) { return text(d, "name", out, size); }
int nvmlDeviceGetUUID(device d, char *out, unsigned size) { return text(d, "uuid", out, size); }
int nvmlDeviceGetMinorNumber(device d, unsigned *out) { return number(d, "minor", out); }
int nvmlDeviceGetPciInfo_v3(device d, pci_info *out) { return address(d, "pci", out); }
int nvmlDeviceGetComputeMode(device d, unsigned *out) { return number(d, "compute_mode", out); }
int nvmlDeviceSetComputeMode(device d, unsigned mode) { return set(d, "compute_mode", mode); }
int nvmlDeviceGetPersistenceMode(device d, unsigned *out) { return number(d, "persistence_mode", out); }
int nvmlDeviceSetPersistenceMode(device d, unsigned mode) { return set(d, "persistence_mode", mode); }
int nvmlDeviceGetMaxMigDeviceCount(device d, unsigned *out) { return number(d, "mig_slots", out); }
int nvmlDeviceGetGpuInstanceId(device d, unsigned *out) { return number(d, "gpu_instance", out); }
int nvmlDeviceGetComputeInstanceId(device d, unsigned *out) { return number(d, "compute_instance", out); }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, device *out) {
    *out = (index + 1) * 256;
    return gate(*out, "handle");
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *wanted, device *out) {
    unsigned count, domain, bus, dev;
    pci_info pci;
    TRY(number(0, "count", &count));
    if (sscanf(wanted, "%x:%x:%x", &domain, &bus, &dev) != 3) return INVALID_ARGUMENT;
    for (unsigned index = 0; index < count; index++)
        if (!address((index + 1) * 256, "pci", &pci) && pci.domain == domain && pci.bus == bus && pci.dev == dev)
            return nvmlDeviceGetHandleByIndex_v2(index, out);
    return NOT_FOUND;
}

int nvmlDeviceGetMemoryInfo(device d, unsigned long long *total_free_used) {
    unsigned mib;
    TRY(number(d, "memory_mib", &mib));
    total_free_used[0] = total_free_used[1] = (unsigned long long)mib << 20;
    total_free_used[2] = 0;
    return SUCCESS;
}

int nvmlDeviceGetCpuAffinity(device d, unsigned words, unsigned long *mask) {
    char cpus[16384];
    TRY(text(d, "cpus", cpus, sizeof cpus));
    memset(mask, 0, words * sizeof *mask);
    for (char *cpu = strtok(cpus, " "); cpu; cpu = strtok(NULL, " "))
        if (atoi(cpu) / 64 < words) mask[atoi(cpu) / 64] |= 1UL << atoi(cpu) % 64;
    return SUCCESS;
}

int nvmlDeviceGetNvLinkState(device d, unsigned lane, unsigned *out) {
    unsigned lanes;
    TRY(number(d, "lanes", &lanes));
    return lane < lanes ? number(d, lane_key(lane, "up"), out) : INVALID_ARGUMENT;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(device d, unsigned lane, pci_info *out) {
    return address(d, lane_key(lane, "pci"), out);
}

int nvmlDeviceGetNvLinkRemoteDeviceType(device d, unsigned lane, unsigned *out) {
    return number(d, lane_key(lane, "type"), out);
}

int nvmlDeviceGetMigMode(device d, unsigned *current, unsigned *pending) {
    TRY(number(d, "mig_mode", current));
    *pending = *current;
    return SUCCESS;
}

int nvmlDeviceGetMigDeviceHandleByIndex(device d, unsigned slot, device *out) {
    unsigned instance;
    *out = d + slot + 1;
    return number(*out, "gpu_instance", &instance) ? NOT_FOUND : SUCCESS;
}

int nvmlDeviceGetAttributes_v2(device d, attributes *out) {
    unsigned mib;
    memset(out, 0, sizeof *out);
    TRY(number(d, "slices", &out->gpu_slices));
    TRY(number(d, "memory_mib", &mib));
    out->compute_slices = out->gpu_slices;
    out->memory_mib = mib;
    return SUCCESS;
}

/* Slurm's plugin links against these. */
#define UNSUPPORTED(name) int nvmlDevice##name(void) { return NOT_SUPPORTED; }
UNSUPPORTED(GetApplicationsClock) UNSUPPORTED(GetClockInfo)
UNSUPPORTED(GetComputeRunningProcesses_v3) UNSUPPORTED(GetGraphicsRunningProcesses_v3)
UNSUPPORTED(GetProcessUtilization) UNSUPPORTED(GetSupportedGraphicsClocks) UNSUPPORTED(GetSupportedMemoryClocks)
UNSUPPORTED(ResetApplicationsClocks) UNSUPPORTED(ResetGpuLockedClocks) UNSUPPORTED(ResetMemoryLockedClocks)
UNSUPPORTED(SetApplicationsClocks) UNSUPPORTED(SetGpuLockedClocks) UNSUPPORTED(SetMemoryLockedClocks)
