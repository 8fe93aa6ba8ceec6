/* What the library of release 0.1.0 says to the agent: client GRANT_DIRECTORY...
 *
 * It opens a lease of one device, claims its first page and VAR, and hands the lease back to each
 * new agent until its input ends. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum { MAGIC = 0x48535256, TABLE_MAGIC = 0x42545356, OPEN = 1, HAND_BACK = 2, MOST_FDS = 8 };

struct request {
    uint32_t magic;
    uint16_t version, kind;
    uint32_t grant_count, device_count, timeout_ms, reserved;
};

struct reply {
    uint32_t magic;
    uint16_t version, reserved;
    int32_t error;
    uint32_t device_count;
    char message[768];
};

struct page {
    uint32_t handle, id, length, doorbell_offset;
    uint64_t mmap_offset;
};

struct table {
    uint32_t magic;
    uint16_t version, header_size;
    uint64_t lease_id;
    uint32_t pd_handle, pd_number, td_units, page_count, var_count;
    int32_t numa_node;
    struct page shared_page;
    char address[64], name[64], node[32];
};

static int fds[MOST_FDS]; /* the records, then the uverbs fd and the table */
static uint32_t grant_count;

static void need(int holds, const char* what) {
    if (holds) return;
    printf("failed: %s\n", what);
    exit(1);
}

static int connect_to_agent(void) {
    const struct sockaddr_un address = {AF_UNIX, "socket"};
    for (;; usleep(10000)) {
        const int agent = socket(AF_UNIX, SOCK_SEQPACKET, 0);
        if (connect(agent, (const struct sockaddr*)&address, sizeof address) == 0) return agent;
        close(agent);
    }
}

/* Returns the connection. The fds of the reply follow the records. */
static int ask(uint16_t kind, uint32_t devices_sent, uint32_t devices_expected) {
    const int agent = connect_to_agent();
    struct request request = {MAGIC, 1, kind, grant_count, devices_sent, 30000, 0};
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof fds)];
    } control = {.bytes = {0}};
    const size_t size = (grant_count + 2 * devices_sent) * sizeof(int);
    control.header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(&control.header), fds, size);
    struct iovec data = {&request, sizeof request};
    struct msghdr message = {.msg_iov = &data,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = CMSG_SPACE(size)};
    sendmsg(agent, &message, MSG_NOSIGNAL);

    struct reply reply;
    data = (struct iovec){&reply, sizeof reply};
    message.msg_controllen = sizeof control;
    const ssize_t reply_size = recvmsg(agent, &message, 0);
    if (reply_size <= 0) { /* that was the agent that is ending */
        close(agent);
        return ask(kind, devices_sent, devices_expected);
    }
    need(reply_size == 784 && reply.magic == MAGIC && reply.version == 1,
         "the reply is of version 1");
    if (reply.error != 0) {
        printf("refused with errno %d: %s\n", reply.error, reply.message);
        exit(1);
    }
    const size_t received = message.msg_controllen > 0 ? control.header.cmsg_len - CMSG_LEN(0) : 0;
    need(reply.device_count == devices_expected && received == 2 * sizeof(int) * devices_expected,
         "the reply brings two fds for each device");
    memcpy(&fds[grant_count], CMSG_DATA(&control.header), received);
    return agent;
}

static int reopen(int fd, int flags) {
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return open(path, flags);
}

static struct table read_table(int fd) {
    struct table table;
    need(pread(fd, &table, sizeof table, 0) == 224 && table.magic == TABLE_MAGIC &&
             table.version == 1,
         "the table is of version 1");
    need(fcntl(fd, F_GET_SEALS) & F_SEAL_WRITE, "the table is sealed");
    const uint32_t count = table.page_count + table.var_count;
    need(lseek(fd, 0, SEEK_END) == (off_t)(table.header_size + count * sizeof(struct page)),
         "the entries end where the table does");
    uint32_t last_handle = table.pd_handle;
    for (uint32_t index = 0; index < count; ++index) {
        struct page page;
        need(pread(fd, &page, sizeof page, table.header_size + index * sizeof page) == 24 &&
                 page.length == table.shared_page.length && page.handle != last_handle &&
                 page.mmap_offset != 0 && page.mmap_offset % page.length == 0,
             "each entry is a page that can be mapped");
        last_handle = page.handle;
    }
    return table;
}

int main(int argc, char** argv) {
    need(argc >= 2 && argc - 1 <= MOST_FDS - 2, "there are 1 to 6 grants");
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (; (int)grant_count < argc - 1; ++grant_count) {
        need(chdir(argv[1 + grant_count]) == 0, "the grant is there");
        fds[grant_count] = open("record", O_RDONLY);
    }
    int agent = ask(OPEN, 0, 1);
    struct stat uverbs;
    need(fstat(fds[grant_count], &uverbs) == 0 && S_ISCHR(uverbs.st_mode), "the fd is a device's");
    const struct table table = read_table(fds[grant_count + 1]);

    /* An agent must find the holds that an earlier one placed, so their place is frozen too. */
    struct flock hold = {.l_type = F_WRLCK};
    need(fcntl(reopen(fds[0], O_RDONLY), F_OFD_GETLK, &hold) == 0 && hold.l_type == F_RDLCK &&
             hold.l_start == (off_t)table.lease_id && hold.l_len == 1,
         "the hold is the byte of the lease's id");

    const int claims = reopen(fds[grant_count + 1], O_RDWR);
    struct flock page = {.l_type = F_WRLCK, .l_start = 0, .l_len = 1};
    struct flock var = {.l_type = F_RDLCK, .l_start = 2 * 65536, .l_len = 1};
    need(fcntl(claims, F_OFD_SETLK, &page) == 0 && fcntl(claims, F_OFD_SETLK, &var) == 0,
         "the slots can be claimed");
    printf("%s %s %s: %u TD units, %u pages, %u VARs\n", table.address, table.name, table.node,
           table.td_units, table.page_count, table.var_count);

    for (;;) {
        struct pollfd watched[2] = {{STDIN_FILENO, POLLIN, 0}, {agent, POLLRDHUP, 0}};
        if (poll(watched, 2, -1) < 0 || watched[0].revents != 0) return 0;
        close(agent);
        agent = ask(HAND_BACK, 1, 0);
        puts("handed back");
    }
}
