/* How the stand-in libraries read the simulated machine.
 *
 * They answer from the folder $SIM_NVML: one folder a GPU, named by its index, and one file a value.
 * A missing file is NOT_SUPPORTED, "!15" is error 15, "!hang" never returns and "!crash" aborts.
 * Built for the virtual machine, they answer from VM_ANSWERS, and also try the device files.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6, UNKNOWN = 999 };

/* 0 is the system; otherwise (index + 1) * 256, plus slot + 1 for a MIG device. */
typedef uintptr_t device;

#define TRY(call) do { int status = (call); if (status) return status; } while (0)

static FILE *open_value(device d, const char *key, const char *mode) {
    char path[4096];
#ifdef VM_ANSWERS
    const char *root = VM_ANSWERS;
#else
    const char *root = getenv("SIM_NVML");
#endif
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

/* Why the device file whose number is the value `key` does not open, or 0. */
static int open_error(device d, const char *prefix, const char *key) {
#ifdef VM_ANSWERS
    char path[64];
    unsigned minor;
    if (number(d, key, &minor)) return ENOENT;
    snprintf(path, sizeof path, "%s%u", prefix, minor);
    int file = open(path, O_RDONLY);
    /* No driver stands behind the file, so ENXIO means that the cgroup let us through. */
    if (file < 0) return errno == ENXIO ? 0 : errno;
    close(file);
#endif
    return 0;
}
