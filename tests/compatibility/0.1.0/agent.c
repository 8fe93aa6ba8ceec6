/* What the agent of release 0.1.0 says to a library: agent SOCKET AGENTS_SOCKET
 *
 * It stands between the two. Like that agent it ignores a request's reserved word, sets none in a
 * reply, and refuses a request that brings more than two fds for each device. */
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

struct message {
    uint32_t words[196];
    ssize_t size;
    size_t control_size;
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(16 * sizeof(int))];
    } control;
};

/* Returns the number of fds. */
static size_t receive(int from, struct message* message) {
    struct iovec data = {message->words, sizeof message->words};
    struct msghdr header = {.msg_iov = &data,
                            .msg_iovlen = 1,
                            .msg_control = &message->control,
                            .msg_controllen = sizeof message->control};
    message->size = recvmsg(from, &header, 0);
    if (message->size <= 0) exit(0);
    message->control_size = header.msg_controllen;
    if (header.msg_controllen == 0) return 0;
    return (message->control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
}

/* A copy of a record that stayed here would be a holder. */
static void pass_on(int to, struct message* message, size_t fd_count) {
    struct iovec data = {message->words, message->size};
    const struct msghdr header = {.msg_iov = &data,
                                  .msg_iovlen = 1,
                                  .msg_control = &message->control,
                                  .msg_controllen = message->control_size};
    sendmsg(to, &header, 0);
    for (size_t index = 0; index < fd_count; index++) {
        close(((int*)CMSG_DATA(&message->control.header))[index]);
    }
}

static struct sockaddr_un address_of(const char* path) {
    struct sockaddr_un address = {AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    return address;
}

static void serve(int holder, const char* agents_socket) {
    enum { GRANT_COUNT = 2, DEVICE_COUNT = 3, RESERVED = 5 };
    struct message message;
    size_t fd_count = receive(holder, &message);
    if (fd_count != message.words[GRANT_COUNT] + 2 * message.words[DEVICE_COUNT]) {
        const struct {
            uint32_t magic;
            uint16_t version, reserved;
            int32_t error;
            char rest[772];
        } refusal = {message.words[0], 1, 0, EPROTO};
        puts("refused a surplus fd");
        send(holder, &refusal, sizeof refusal, 0);
        return;
    }
    message.words[RESERVED] = 0;
    const struct sockaddr_un address = address_of(agents_socket);
    const int agent = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    if (connect(agent, (const struct sockaddr*)&address, sizeof address) != 0) return;
    pass_on(agent, &message, fd_count);
    fd_count = receive(agent, &message);
    pass_on(holder, &message, fd_count);
    printf("answered with errno %u\n", message.words[2]);
    poll((struct pollfd[]){{holder, POLLIN}, {agent, POLLIN}}, 2, -1);
}

int main(int argc, char** argv) {
    if (argc != 3) return 2;
    signal(SIGCHLD, SIG_IGN);
    setlinebuf(stdout);
    const struct sockaddr_un address = address_of(argv[1]);
    const int listener = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    if (bind(listener, (const struct sockaddr*)&address, sizeof address) != 0) return 1;
    listen(listener, 16);
    puts("listening");
    for (int holder; (holder = accept(listener, NULL, NULL)) >= 0; close(holder)) {
        if (fork() != 0) continue;
        serve(holder, argv[2]);
        _exit(0);
    }
    return 1;
}
