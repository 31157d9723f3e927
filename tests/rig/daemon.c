/* Stands in for a Slurm daemon. With -V it prints the version that is in the last bytes of its own file. */
#include <stdio.h>
#include <unistd.h>

int main(int count, char **arguments) {
    char version[8] = "";
    FILE *own = fopen("/proc/self/exe", "r");
    fseek(own, -7, SEEK_END);
    if (count > 1) return !fgets(version, sizeof version, own) || printf("slurm %s\n", version) < 0;
    puts("started");
    fflush(stdout);
    return pause();
}
