/* A stand-in for libcuda.so.1, as far as counting and naming devices goes. It makes no contexts.
 *
 * cuInit takes the GPUs whose device files open. It sorts them fastest first, unless CUDA_DEVICE_ORDER=PCI_BUS_ID, and
 * then applies CUDA_VISIBLE_DEVICES. If a MIG device is among the result, the first such is the only device.
 */
#include "answers.h"

enum { INVALID_VALUE = 1, NOT_INITIALIZED = 3, NO_DEVICE = 100, INVALID_DEVICE = 101, DRIVER_MISMATCH = 803, MOST = 64 };

static device devices[MOST];
static int count = -1;

static device card_of(device d) { return d / 256 * 256; }

static unsigned value(device d, const char *key) {
    unsigned found = 0;
    number(d, key, &found);
    return found;
}

static int has_uuid(device d, const char *start) {
    char uuid[64];
    return !text(d, "uuid", uuid, sizeof uuid) && !strncmp(uuid, start, strlen(start));
}

/* The card itself, or in MIG mode its first device that opens. With `uuid`, only one that starts so. Else 0. */
static device usable(device card, const char *uuid) {
    if (!value(card, "mig_mode")) return has_uuid(card, uuid) ? card : 0;
    for (device d = card + 1; d <= card + 7; d++)
        if ((has_uuid(d, uuid) || has_uuid(card, uuid)) && !open_error(d, "/dev/nvidia-caps/nvidia-cap", "capability_minor"))
            return d;
    return 0;
}

static int list_cards(device *cards) {
    const char *order = getenv("CUDA_DEVICE_ORDER");
    int found = 0, by_address = order && !strcmp(order, "PCI_BUS_ID");
    for (device d = 256; d <= value(0, "count") * 256; d += 256) {
        if (gate(d, "handle") || gate(d, "cuda_handle") || open_error(d, "/dev/nvidia", "minor")) continue;
        int place = found++;
        for (; place && !by_address && value(cards[place - 1], "speed") < value(d, "speed"); place--)
            cards[place] = cards[place - 1];
        cards[place] = d;
    }
    return found;
}

static device named(const char *word, device *cards, int found) {
    char *end;
    long ordinal = strtol(word, &end, 10);
    if (end != word) return ordinal >= 0 && ordinal < found ? usable(cards[ordinal], "") : 0;
    for (int i = 0; *word && i < found; i++)
        if (usable(cards[i], word)) return usable(cards[i], word);
    return 0;
}

int cuInit(unsigned flags) {
    if (count < 0) {
        int status = gate(0, "init");
        if (!status) status = gate(0, "cuda_init");
        if (status) return status == 18 ? DRIVER_MISMATCH : NO_DEVICE;
        device cards[MOST], d;
        int found = list_cards(cards);
        char *visible = getenv("CUDA_VISIBLE_DEVICES"), *rest = visible ? strdup(visible) : NULL, *word;
        count = 0;
        for (int i = 0; !visible && i < found; i++)
            if ((d = usable(cards[i], ""))) devices[count++] = d;
        /* The list ends at the first word that names nothing. */
        while (count < MOST && (word = strsep(&rest, ",")) && (d = named(word, cards, found))) devices[count++] = d;
        for (int i = 0; i < count; i++)
            if (devices[i] != card_of(devices[i])) devices[0] = devices[i], count = 1;
    }
    return count ? SUCCESS : NO_DEVICE;
}

static int check(int ordinal) {
    return count <= 0 ? NOT_INITIALIZED : ordinal < 0 || ordinal >= count ? INVALID_DEVICE : SUCCESS;
}

static int uuid_bytes(device d, unsigned char *out) {
    char uuid[64], *digits = uuid + 4;
    if (text(d, "uuid", uuid, sizeof uuid)) return INVALID_VALUE;
    for (int i = 0; i < 16; i++, digits += 2) sscanf(digits += *digits == '-', "%2hhx", out + i);
    return SUCCESS;
}

int cuDriverGetVersion(int *out) { *out = 12040; return SUCCESS; }
int cuDeviceGetCount(int *out) { TRY(check(0)); *out = count; return SUCCESS; }
int cuDeviceGet(int *out, int ordinal) { TRY(check(ordinal)); *out = ordinal; return SUCCESS; }
int cuDeviceGetName(char *out, int size, int n) { TRY(check(n)); return text(devices[n], "name", out, size); }
int cuDeviceGetUuid(unsigned char *out, int n) { TRY(check(n)); return uuid_bytes(card_of(devices[n]), out); }
int cuDeviceGetUuid_v2(unsigned char *out, int n) { TRY(check(n)); return uuid_bytes(devices[n], out); }

int cuDeviceTotalMem_v2(size_t *out, int n) {
    TRY(check(n));
    *out = (size_t)value(devices[n], "memory_mib") << 20;
    return SUCCESS;
}

int cuDeviceGetPCIBusId(char *out, int size, int n) {
    char address[32];
    unsigned domain, bus, dev;
    TRY(check(n));
    if (size < 13 || text(card_of(devices[n]), "pci", address, sizeof address)) return INVALID_VALUE;
    sscanf(address, "%x:%x:%x", &domain, &bus, &dev);
    snprintf(out, size, "%04X:%02X:%02X.0", domain, bus, dev);
    return SUCCESS;
}

int cuGetErrorString(int status, const char **out) { *out = "simulated error"; return SUCCESS; }

int cuGetErrorName(int status, const char **out) {
    *out = status == NO_DEVICE         ? "CUDA_ERROR_NO_DEVICE"
           : status == INVALID_DEVICE  ? "CUDA_ERROR_INVALID_DEVICE"
           : status == NOT_INITIALIZED ? "CUDA_ERROR_NOT_INITIALIZED"
           : status == DRIVER_MISMATCH ? "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"
                                       : "CUDA_ERROR_UNKNOWN";
    return SUCCESS;
}
