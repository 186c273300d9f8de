#include "test.h"

#include <errno.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

static bool belongs_to_the_shim(const char *variable) {
    return strncmp(variable, "LD_PRELOAD=", 11) == 0 || strncmp(variable, "CUOTA_", 6) == 0;
}

bool is_peer(void) {
    return strcmp(program_invocation_name, "peer") == 0;
}

peer_t start_peer(preload_t preload) {
    size_t count = 0, kept = 0;
    while (environ[count])
        count++;
    char *variables[count + 1];
    for (size_t i = 0; i < count; i++)
        if (preload == WITH_SHIM || !belongs_to_the_shim(environ[i]))
            variables[kept++] = environ[i];
    variables[kept] = NULL;

    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    peer_t peer = {.socket = ends[0]};
    char *arguments[] = {"peer", NULL};
    CHECK(posix_spawn(&peer.pid, "/proc/self/exe", &actions, NULL, arguments, variables) == 0);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    return peer;
}

void send_bytes(peer_t to, const void *bytes, size_t size) {
    CHECK(send(to.socket, bytes, size, MSG_NOSIGNAL) == (ssize_t)size);
}

void receive_bytes(peer_t from, void *bytes, size_t size) {
    if (recv(from.socket, bytes, size, MSG_WAITALL) != (ssize_t)size)
        FAIL("the other process ended early");
}

void meet(peer_t peer) {
    char token = 0;
    SEND(peer, token);
    RECEIVE(peer, token);
}

void join_process(pid_t pid) {
    int status;
    CHECK(waitpid(pid, &status, 0) == pid);
    COMPARE(status, ==, 0);
}
