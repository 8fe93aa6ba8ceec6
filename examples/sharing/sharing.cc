// Two processes of one container share the lease's PD and a buffer. The owner allocates the buffer
// and sends a token. The writer imports it, and fills it by RDMA from a QP of its own.
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <string_view>
#include <verbshare.hpp>

#include "loopback.h"

namespace {

constexpr std::string_view kGreeting = "hello from the other process";

void write_into_shared_buffer(int peer) {
    verbshare::Token token;
    if (recv(peer, &token, sizeof token, 0) != sizeof token) throw std::runtime_error("no token");

    // Each process opens the lease for itself, and gets the same context and PD.
    const auto lease = verbshare::Lease::open();
    const verbshare::Buffer target = lease.import_buffer(token);
    const verbshare::Buffer source = lease.alloc_buffer(kGreeting.size());
    memcpy(source->addr, kGreeting.data(), kGreeting.size());

    loopback queue;
    int result = loopback_open(&queue, lease.device().pd);
    if (result == 0) {
        const ibv_sge from{source->iova, static_cast<uint32_t>(source->length), source->lkey};
        result = loopback_transfer(&queue, IBV_WR_RDMA_WRITE, from, target->iova, target->rkey);
        loopback_close(&queue);
    }
    if (result != 0) throw std::runtime_error(loopback_describe(result));
    printf("writer: wrote %zu bytes through the owner's key, on PD %u\n", source->length,
           lease.device().pd_number);
}

void own_shared_buffer(int peer) {
    const auto lease = verbshare::Lease::open();
    const verbshare::Buffer buffer = lease.alloc_buffer(4096, VERBSHARE_BUFFER_REMOTE_WRITE);
    const verbshare::Token token = verbshare::Lease::export_buffer(buffer);
    send(peer, &token, sizeof token, MSG_NOSIGNAL);

    int status = 0;
    wait(&status);
    const char* text = static_cast<const char*>(buffer->addr);
    if (status != 0 || text != kGreeting) throw std::runtime_error("the greeting did not arrive");
    printf("owner: read \"%s\", on PD %u\n", text, lease.device().pd_number);
}

}  // namespace

int main(int argc, char** argv) {
    if (argc > 1) {
        const std::string_view option = argv[1];
        if (option == "--version") return printf("example-sharing %s\n", verbshare_version()) < 0;
        fputs("usage: example-sharing\nShares a PD and a buffer between two processes.\n",
              option == "--help" ? stdout : stderr);
        return option == "--help" ? 0 : 2;
    }
    try {
        int ends[2];
        const pid_t child = socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0 ? fork() : -1;
        if (child < 0) throw std::system_error(errno, std::generic_category(), "fork");
        close(ends[child == 0 ? 0 : 1]);
        if (child == 0) {
            write_into_shared_buffer(ends[1]);
        } else {
            own_shared_buffer(ends[0]);
        }
        return 0;
    } catch (const std::exception& failure) {
        fprintf(stderr, "example-sharing: %s\n", failure.what());
        return 1;
    }
}
