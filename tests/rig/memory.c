/* Preloaded into Slurm's programs. slurmd asks sysconf for the size of memory, and glibc asks the kernel.
   This answers from /proc/meminfo, which is the simulated node's. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

/* glibc's own, under a name that every release of it exports. */
long __sysconf(int name);

long sysconf(int name) {
    if (name != _SC_PHYS_PAGES) return __sysconf(name);
    char text[64] = "";
    int file = open("/proc/meminfo", O_RDONLY);
    long kib = 0, length = read(file, text, sizeof text - 1);
    close(file);
    /* MemTotal is the first line. */
    for (char *digit = strpbrk(text, "0123456789"); digit && *digit != ' '; digit++) kib = kib * 10 + *digit - '0';
    return length > 0 ? kib / (__sysconf(_SC_PAGESIZE) / 1024) : -1;
}
