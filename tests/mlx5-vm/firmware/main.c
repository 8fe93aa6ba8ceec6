// Runs QEMU with shared guest memory and one ivshmem function per device, and
// acts as those functions' firmware until QEMU exits.
#define _GNU_SOURCE
#include <endian.h>
#include <err.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "device.h"

enum { MAX_DEVICES = 8, MAX_ARGUMENTS = 256, FIRST_PCI_SLOT = 0x10, NO_FD = -1 };

static char* qemu_arguments[MAX_ARGUMENTS];
static size_t qemu_argument_count;

__attribute__((format(printf, 1, 2))) static void add_argument(const char* format, ...) {
    if (qemu_argument_count == MAX_ARGUMENTS - 1) errx(EXIT_FAILURE, "too many QEMU arguments");
    va_list values;
    va_start(values, format);
    if (vasprintf(&qemu_arguments[qemu_argument_count++], format, values) < 0)
        err(EXIT_FAILURE, "vasprintf");
    va_end(values);
}

static uint8_t* share_memory(const char* name, size_t size, int* fd) {
    *fd = memfd_create(name, 0);
    if (*fd < 0 || ftruncate(*fd, (off_t)size) < 0) err(EXIT_FAILURE, "creating %s", name);
    void* memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, *fd, 0);
    if (memory == MAP_FAILED) err(EXIT_FAILURE, "mapping %s", name);
    return memory;
}

// An ivshmem server message is one number and at most one descriptor.
static void send_message(int socket, int64_t number, int fd) {
    uint64_t payload = htole64(number);
    struct iovec data = {&payload, sizeof payload};
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof fd)] = {0};
    struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1};
    if (fd != NO_FD) {
        message.msg_control = control;
        message.msg_controllen = sizeof control;
        struct cmsghdr* header = CMSG_FIRSTHDR(&message);
        header->cmsg_len = CMSG_LEN(sizeof fd);
        header->cmsg_level = SOL_SOCKET;
        header->cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(header), &fd, sizeof fd);
    }
    if (sendmsg(socket, &message, 0) < 0) err(EXIT_FAILURE, "sendmsg");
}

static void plug(struct device* device) {
    enum { PROTOCOL_VERSION = 0, PEER_ID = 0, SHARED_MEMORY = -1 };
    int sockets[2];
    int bar_fd;
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) < 0) err(EXIT_FAILURE, "socketpair");
    device->bar = share_memory("bar", (size_t)device->config.bar_pages * PAGE, &bar_fd);
    send_message(sockets[0], PROTOCOL_VERSION, NO_FD);
    send_message(sockets[0], PEER_ID, NO_FD);
    send_message(sockets[0], SHARED_MEMORY, bar_fd);
    for (int i = 0; i < VECTORS; i++) {
        device->vectors[i] = eventfd(0, EFD_CLOEXEC);
        if (device->vectors[i] < 0) err(EXIT_FAILURE, "eventfd");
        send_message(sockets[0], PEER_ID, device->vectors[i]);
    }
    add_argument("-chardev");
    add_argument("socket,id=nic%u,fd=%d", device->index, sockets[1]);
    add_argument("-device");
    add_argument("ivshmem-doorbell,chardev=nic%u,vectors=%d,addr=%#x", device->index, VECTORS,
                 FIRST_PCI_SLOT + device->index);
    device_start(device);
}

static pid_t start_qemu(void) {
    pid_t qemu = fork();
    if (qemu < 0) err(EXIT_FAILURE, "fork");
    if (qemu == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        execvp(qemu_arguments[0], qemu_arguments);
        err(EXIT_FAILURE, "%s", qemu_arguments[0]);
    }
    return qemu;
}

static int serve(struct device* devices, unsigned count, pid_t qemu) {
    // Work comes in bursts: poll fast after some, and slow down while idle.
    enum { SHORTEST_PAUSE_US = 20, LONGEST_PAUSE_US = 1000 };
    unsigned pause = LONGEST_PAUSE_US;
    int status;
    while (waitpid(qemu, &status, WNOHANG) != qemu) {
        for (unsigned i = 0; i < count; i++)
            if (device_poll(&devices[i])) pause = SHORTEST_PAUSE_US;
        if (data_paths_run()) pause = SHORTEST_PAUSE_US;
        usleep(pause);
        if (pause < LONGEST_PAUSE_US) pause += pause / 8;
    }
    return WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE;
}

// The mlx5-vm script has checked the numbers.
int main(int argc, char** argv) {
    enum { MEMORY_MIB = 1, DEVICES, UARS, VARS, PDS, BLUEFLAME, ETHER, TRACE, QEMU };
    unsigned count = argc > QEMU ? atoi(argv[DEVICES]) : 0;
    if (count < 1 || count > MAX_DEVICES)
        errx(
            EXIT_FAILURE,
            "usage: firmware MEMORY_MIB DEVICES UARS VARS PDS BLUEFLAME ETHER TRACE QEMU [ARG...]");
    struct config config = {
        .bar_pages = atoi(argv[UARS]),
        .vars = atoi(argv[VARS]),
        .pds = atoi(argv[PDS]),
        .blueflame = atoi(argv[BLUEFLAME]),
        .ether = atoi(argv[ETHER]),
        .trace = atoi(argv[TRACE]),
    };
    for (int i = QEMU; i < argc; i++)
        add_argument("%s", argv[i]);

    int ram_fd;
    size_t ram_size = (size_t)atoi(argv[MEMORY_MIB]) << 20;
    uint8_t* ram = share_memory("guest-ram", ram_size, &ram_fd);
    add_argument("-object");
    add_argument("memory-backend-file,id=ram,share=on,mem-path=/proc/self/fd/%d,size=%zu", ram_fd,
                 ram_size);
    add_argument("-machine");
    add_argument("memory-backend=ram");

    static struct device devices[MAX_DEVICES];
    for (unsigned i = 0; i < count; i++) {
        devices[i] =
            (struct device){.index = i, .config = config, .ram = ram, .ram_size = ram_size};
        plug(&devices[i]);
    }
    return serve(devices, count, start_qemu());
}
