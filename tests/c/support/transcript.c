#include "test.h"

#include <stdarg.h>

static FILE *transcript;

void note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vfprintf(transcript, format, arguments);
    va_end(arguments);
    fputc('\n', transcript);
}

CUresult note_result(const char *call, CUresult result) {
    note("%s: %s", call, result_name(result));
    return result;
}

bool compares_movable(void) {
    return movable() || getenv("COMPARED_WITH_MOVABLE");
}

static char *observed(void (*observe)(void)) {
    static char *text;
    static size_t size;
    transcript = open_memstream(&text, &size);
    CHECK(transcript);
    observe();
    fclose(transcript);
    CHECK(size > 0);
    return text;
}

static void compare(char *bare, char *ours) {
    const char *before[12] = {0};
    for (size_t line = 0; bare || ours; line++) {
        const char *theirs = strsep(&bare, "\n"), *mine = strsep(&ours, "\n");
        CHECK(theirs && mine);
        if (strcmp(theirs, mine) != 0) {
            for (size_t i = line < COUNT(before) ? 0 : line - COUNT(before); i < line; i++)
                printf("         %s\n", before[i % COUNT(before)]);
            printf("bare:    %s\nshimmed: %s\n", theirs, mine);
            FAIL("observation %zu differs from the bare driver's", line + 1);
        }
        before[line % COUNT(before)] = mine;
    }
}

int same_as_bare(void (*observe)(void)) {
    /* This process goes first, so that it is the one to find a reason to skip. */
    char *ours = observed(observe);
    size_t size = strlen(ours) + 1;
    if (is_peer()) {
        SEND(PARENT, size);
        send_bytes(PARENT, ours, size);
        return 0;
    }
    CHECK(shimmed());
    if (movable())
        setenv("COMPARED_WITH_MOVABLE", "1", 1);
    peer_t peer = start_peer(WITHOUT_SHIM);
    RECEIVE(peer, size);
    char *bare = malloc(size);
    CHECK(bare);
    receive_bytes(peer, bare, size);
    join_process(peer.pid);
    compare(bare, ours);
    free(bare);
    return 0;
}
