/* start_up LIBRARY LIBRARY: processor nanoseconds to run /bin/true with each preloaded, in turns.
 */
#include "bench.h"
#include <spawn.h>
#include <sys/wait.h>

enum { ROUNDS = 500 };

static int by_value(const void *left, const void *right) {
    double difference = *(const double *)left - *(const double *)right;
    return (difference > 0) - (difference < 0);
}

int main(int argc, char **argv) {
    static double times_ns[2][ROUNDS];
    char *command[] = {"/bin/true", NULL}, *environments[2][2] = {{NULL}};
    MUST(argc == 3);
    for (int which = 0; which < 2; which++)
        MUST(asprintf(&environments[which][0], "LD_PRELOAD=%s", argv[1 + which]) > 0);
    for (int turn = 0; turn < 2 * ROUNDS; turn++) {
        pid_t child;
        int status;
        struct rusage used;
        MUST(posix_spawn(&child, command[0], NULL, NULL, command, environments[turn % 2]) == 0);
        MUST(wait4(child, &status, 0, &used) == child && status == 0);
        times_ns[turn % 2][turn / 2] = processor_ns(&used);
    }
    for (int which = 0; which < 2; which++)
        qsort(times_ns[which], ROUNDS, sizeof(double), by_value);
    /* The first decile: steadier than the least of so few, and still clear of other work. */
    printf("{\"first_ns\": %f, \"second_ns\": %f}\n", times_ns[0][ROUNDS / 10],
           times_ns[1][ROUNDS / 10]);
    return 0;
}
