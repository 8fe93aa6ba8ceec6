// Two processes share a lease's PD and a buffer. The owner allocates the buffer and sends a token.
// The writer imports it, and fills it by RDMA from a QP of its own. They are in one container, or
// in two of a pod that name one claim.
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <string_view>
#include <verbshare.hpp>

#include "loopback.h"

namespace {

constexpr std::string_view kGreeting = "hello from the other process";

int checked(int result, const char* call) {
    if (result < 0) throw std::system_error(errno, std::generic_category(), call);
    return result;
}

// The buffer's fd goes with the token, since another container cannot see the owner's /proc.
struct Offer {
    verbshare::Token token{};
    iovec data{&token, sizeof token};
    alignas(cmsghdr) char rights[CMSG_SPACE(sizeof(int))]{};
    msghdr message{nullptr, 0, &data, 1, rights, sizeof rights, 0};
};

void write_into_shared_buffer(int peer) {
    Offer offer;
    if (recvmsg(peer, &offer.message, 0) != sizeof offer.token || !CMSG_FIRSTHDR(&offer.message)) {
        throw std::runtime_error("no token");
    }
    int fd = -1;
    memcpy(&fd, CMSG_DATA(CMSG_FIRSTHDR(&offer.message)), sizeof fd);

    // Each process opens the lease for itself, and gets the same context and PD.
    const auto lease = verbshare::Lease::open();
    const verbshare::Buffer target = lease.import_buffer(offer.token, fd);
    close(fd);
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
    Offer offer{.token = verbshare::Lease::export_buffer(buffer)};
    cmsghdr* rights = CMSG_FIRSTHDR(&offer.message);
    rights->cmsg_len = CMSG_LEN(sizeof buffer->fd);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(rights), &buffer->fd, sizeof buffer->fd);
    sendmsg(peer, &offer.message, MSG_NOSIGNAL);

    char none = 0;
    recv(peer, &none, 1, 0);  // until the writer ends
    const char* text = static_cast<const char*>(buffer->addr);
    if (text != kGreeting) throw std::runtime_error("the greeting did not arrive");
    printf("owner: read \"%s\", on PD %u\n", text, lease.device().pd_number);
}

// A pod's containers share a network namespace, and so its abstract sockets.
int meet(bool as_owner) {
    const sockaddr_un name{AF_UNIX, "\0example-sharing"};
    const auto* address = reinterpret_cast<const sockaddr*>(&name);
    const int end = checked(socket(AF_UNIX, SOCK_SEQPACKET, 0), "socket");
    if (as_owner) {
        checked(bind(end, address, sizeof name), "bind");
        checked(listen(end, 1), "listen");
        return checked(accept(end, nullptr, nullptr), "accept");
    }
    while (connect(end, address, sizeof name) != 0) {
        if (errno != ECONNREFUSED) checked(-1, "connect");
        usleep(100'000);
    }
    return end;
}

int play_both_parts() {
    int ends[2];
    checked(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), "socketpair");
    const bool is_child = checked(fork(), "fork") == 0;
    close(ends[is_child ? 0 : 1]);
    int status = 0;
    if (is_child) {
        write_into_shared_buffer(ends[1]);
    } else {
        own_shared_buffer(ends[0]);
        wait(&status);
    }
    return status != 0;
}

}  // namespace

int main(int argc, char** argv) {
    const std::string_view option = argc == 2 ? argv[1] : "";
    try {
        if (argc == 1) return play_both_parts();
        if (option == "--owner") {
            own_shared_buffer(meet(true));
        } else if (option == "--writer") {
            write_into_shared_buffer(meet(false));
        } else if (option == "--version") {
            printf("example-sharing %s\n", verbshare_version());
        } else {
            fputs(
                "usage: example-sharing [--owner | --writer]\n"
                "Shares a PD and a buffer between two processes. With an option it is one of "
                "them,\n"
                "and waits for the other in the same network namespace.\n",
                option == "--help" ? stdout : stderr);
            return option == "--help" ? 0 : 2;
        }
        return 0;
    } catch (const std::exception& failure) {
        fprintf(stderr, "example-sharing: %s\n", failure.what());
        return 1;
    }
}
