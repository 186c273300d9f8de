/* cost PROGRAM ARGUMENT...: the processor time and the peak memory of one run, without its output.
 * A child starts with its parent's peak, so the parent must be this small. */
#include "bench.h"
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
    pid_t child;
    int status;
    struct rusage used;
    posix_spawn_file_actions_t actions;
    MUST(argc > 1 && posix_spawn_file_actions_init(&actions) == 0);
    MUST(posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0) == 0);
    MUST(posix_spawn(&child, argv[1], &actions, NULL, argv + 1, environ) == 0);
    MUST(wait4(child, &status, 0, &used) == child && status == 0);
    printf("{\"time\": %f, \"memory\": %ld}\n", processor_ns(&used), used.ru_maxrss);
    return 0;
}
