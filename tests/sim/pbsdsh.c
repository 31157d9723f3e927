/* A stand-in for Torque's pbsdsh and for the MOMs that start its tasks, one after the other.
 *
 * Each line of $PBS_NODEFILE is a slot. Its task runs in the folder ../HOST, with no shell. It gets the variables in the
 * file mom.env there, and over them the caller's that -e or -E names. As in Torque, a task that fails does not fail
 * the call. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void become_task(const char *host, int slot, char **passed, char **command) {
    char line[4096];
    FILE *from_mom;
    if (chdir("..") || chdir(host) || !(from_mom = fopen("mom.env", "r"))) exit(1);
    environ = NULL;
    while (fgets(line, sizeof line, from_mom)) putenv(strndup(line, strcspn(line, "\n")));
    sprintf(line, "%d", getpid() + slot);
    setenv("PBS_TASKNUM", line, 1);
    for (; *passed; passed++) putenv(*passed);
    execvp(command[0], command);
    perror(command[0]);
    exit(254);
}

int main(int argc, char **argv) {
    char host[256], previous[256] = "", *only_host = NULL, *named[16] = {NULL}, **passed = named;
    int option, copies = 1 << 20, only_slot = -1, unique = 0, names = 0, status;
    /* No release has -x. It stands for an option of a later one. */
    while ((option = getopt(argc, argv, "+c:e:h:n:x:Eosuv")) != -1) {
        if (option == '?') return 2;
        if (option == 'c') copies = atoi(optarg);
        if (option == 'n') only_slot = atoi(optarg);
        if (option == 'h') only_host = optarg;
        if (option == 'u') unique = 1;
        for (char *item; option == 'e' && names < 15 && (item = strsep(&optarg, ","));) {
            if (strchr(item, '=')) named[names++] = item;
            else if (getenv(item) && asprintf(&named[names++], "%s=%s", item, getenv(item)) < 0) return 2;
        }
        if (option == 'E') passed = environ;
    }
    if (optind == argc) return 2;
    FILE *slots = fopen(getenv("PBS_NODEFILE"), "r");
    setbuf(slots, NULL);
    for (int slot = 0; slot < copies && fscanf(slots, "%255s", host) == 1; slot++) {
        int is_repeat = !strcmp(host, previous);
        strcpy(previous, host);
        if (only_slot >= 0 && slot != only_slot) continue;
        if ((only_host && strcmp(host, only_host)) || (is_repeat && (unique || only_host))) continue;
        if (!fork()) become_task(host, slot, passed, argv + optind);
        wait(&status);
        if (status) fprintf(stderr, "pbsdsh: task %d exit status %d\n", slot, WEXITSTATUS(status));
    }
    return 0;
}
