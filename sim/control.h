#pragma once

#include <cstring>
#include <string>
#include <vector>

#include "base/host/files.h"
#include "base/unix_socket.h"

// The daemon's control socket. A request is words that each end in a NUL: a verb, a device, and the
// verb's arguments. The answer is an errno, as one byte, and then text.
namespace verbshare::sim {

inline constexpr const char* kControlSocket = "control";
inline constexpr size_t kMaxControlMessage = 8192;

inline Result<std::string> control(const Path& directory, const std::vector<std::string>& words) {
    std::string message;
    for (const std::string& word : words) {
        message.append(word).push_back('\0');
    }
    if (message.size() > kMaxControlMessage) return fail(E2BIG, "the arguments are too long");
    auto socket = connect_unix((directory / kControlSocket).c_str(), SOCK_SEQPACKET);
    if (!socket) return socket.error().within("no simulator answers in ", directory);
    if (auto sent = send_message(socket->get(), std::as_bytes(std::span(message))); !sent) {
        return sent.error();
    }
    message.resize(kMaxControlMessage);
    auto answer = receive_message(socket->get(), std::as_writable_bytes(std::span(message)));
    if (!answer) return answer.error();
    if (answer->size == 0) return fail(EPIPE, "the simulator ended without an answer");
    std::string text = message.substr(1, answer->size - 1);
    if (message[0] != 0) return fail(static_cast<unsigned char>(message[0]), text);
    return text;
}

}  // namespace verbshare::sim
