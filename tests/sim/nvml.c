/* A stand-in for libnvidia-ml.so.1, for the real pynvml and for Slurm's gpu_nvml.so. */
#include "answers.h"

typedef struct { char legacy[16]; unsigned domain, bus, dev, id, subsystem; char bus_id[32]; } pci_info;
typedef struct { unsigned engines[6], gpu_slices, compute_slices; unsigned long long memory_mib; } attributes;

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

/* As with the real library, a GPU that the cgroup closes is not counted. */
static int is_closed(device d) { return open_error(d, "/dev/nvidia", "minor") == EPERM; }

int nvmlDeviceGetCount_v2(unsigned *out) {
    TRY(number(0, "count", out));
    for (device d = *out * 256; d; d -= 256) *out -= is_closed(d);
    return SUCCESS;
}

int nvmlInit_v2(void) { return gate(0, "init"); }
int nvmlInitWithFlags(unsigned flags) { return nvmlInit_v2(); }
int nvmlShutdown(void) { return SUCCESS; }
const char *nvmlErrorString(int status) { return "simulated error"; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { return text(0, "driver", out, size); }
int nvmlSystemGetNVMLVersion(char *out, unsigned size) { return text(0, "version", out, size); }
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
    for (*out = 256; is_closed(*out) || index--;) *out += 256;
    return gate(*out, "handle");
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *wanted, device *out) {
    unsigned count, domain, bus, dev;
    pci_info pci;
    TRY(number(0, "count", &count));
    if (sscanf(wanted, "%x:%x:%x", &domain, &bus, &dev) != 3) return INVALID_ARGUMENT;
    for (*out = 256; *out <= count * 256; *out += 256)
        if (!address(*out, "pci", &pci) && pci.domain == domain && pci.bus == bus && pci.dev == dev)
            return is_closed(*out) ? NO_PERMISSION : gate(*out, "handle");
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
    if (number(d, "mig_pending", pending)) *pending = *current;
    return SUCCESS;
}

typedef struct { unsigned id, p2p, slices, most, processors, engines[5]; unsigned long long memory_mib; } profile_info;
typedef struct { unsigned start, size; } placement;

/* The value profileN has the id, the slices, the most instances and the memory of the profile with the index N. */
int nvmlDeviceGetGpuInstanceProfileInfo(device d, unsigned index, profile_info *out) {
    char key[32], value[64];
    TRY(gate(d, "may_list_profiles"));
    snprintf(key, sizeof key, "profile%u", index);
    TRY(text(d, key, value, sizeof value));
    memset(out, 0, sizeof *out);
    sscanf(value, "%u %u %u %llu", &out->id, &out->slices, &out->most, &out->memory_mib);
    return SUCCESS;
}

/* The value placementsN has the size, and then the starts, of the profile with the id N. */
int nvmlDeviceGetGpuInstancePossiblePlacements_v2(device d, unsigned id, placement *out, unsigned *count) {
    char key[32], value[256];
    snprintf(key, sizeof key, "placements%u", id);
    TRY(text(d, key, value, sizeof value));
    unsigned size = atoi(strtok(value, " "));
    *count = 0;
    for (char *start; (start = strtok(NULL, " ")); ++*count) out[*count] = (placement){atoi(start), size};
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

typedef struct { unsigned char cluster[16]; unsigned status, clique; unsigned char state; } fabric;
typedef struct { unsigned version; fabric first; unsigned health_mask; unsigned char health_summary; } versioned_fabric;
typedef struct { unsigned version; char guid[16], chassis[16]; unsigned char slot, tray, host, peer, module; } platform;

int nvmlDeviceGetGpuFabricInfo(device d, fabric *out) {
    char cluster[33];
    unsigned state;
    TRY(number(d, "fabric_state", &state));
    out->state = state;
    TRY(text(d, "fabric_cluster", cluster, sizeof cluster));
    for (int at = 0; at < 16; at++) sscanf(cluster + 2 * at, "%2hhx", &out->cluster[at]);
    TRY(number(d, "fabric_status", &out->status));
    return number(d, "fabric_clique", &out->clique);
}

int nvmlDeviceGetGpuFabricInfoV(device d, versioned_fabric *out) {
    unsigned newest, summary;
    TRY(number(d, "fabric_version", &newest));
    if (out->version >> 24 > newest) return 25; /* ARGUMENT_VERSION_MISMATCH */
    TRY(number(d, "fabric_health_summary", &summary));
    if (out->version >> 24 == 3) out->health_summary = summary;
    TRY(number(d, "fabric_health_mask", &out->health_mask));
    return nvmlDeviceGetGpuFabricInfo(d, &out->first);
}

int nvmlDeviceGetPlatformInfo(device d, platform *out) {
    unsigned tray;
    TRY(number(d, "tray", &tray));
    out->tray = tray;
    return text(d, "chassis", out->chassis, sizeof out->chassis);
}

/* Slurm's plugin links against these. */
#define UNSUPPORTED(name) int nvmlDevice##name(void) { return NOT_SUPPORTED; }
UNSUPPORTED(GetApplicationsClock) UNSUPPORTED(GetClockInfo)
UNSUPPORTED(GetComputeRunningProcesses_v3) UNSUPPORTED(GetGraphicsRunningProcesses_v3)
UNSUPPORTED(GetProcessUtilization) UNSUPPORTED(GetSupportedGraphicsClocks) UNSUPPORTED(GetSupportedMemoryClocks)
UNSUPPORTED(ResetApplicationsClocks) UNSUPPORTED(ResetGpuLockedClocks) UNSUPPORTED(ResetMemoryLockedClocks)
UNSUPPORTED(SetApplicationsClocks) UNSUPPORTED(SetGpuLockedClocks) UNSUPPORTED(SetMemoryLockedClocks)
