#pragma once

#include <google/protobuf/message_lite.h>

#include <string>
#include <string_view>

#include "base/host/files.h"
#include "base/result.h"

namespace verbshare {

inline constexpr const char* kDefaultStateDir = "/var/lib/verbshare";

// Where things are in the state directory. It has the same path for the daemons as for the host,
// because the kubelet is given paths in it.
struct StateDir {
    Path root;

    Path lock() const { return root / "lock"; }
    Path control_socket() const { return root / "control"; }
    Path inventory() const { return root / "inventory"; }
    // grants/<random name>/ is one grant. Its source prepares it in drafts/ and renames it here
    // whole, and the agent removes it.
    Path grants() const { return root / "grants"; }
    Path drafts() const { return root / "drafts"; }
    // over/<grant's name> is an empty file, by which a grant's source says that no container will
    // start with it again. The agent removes both once nothing holds the grant.
    Path over() const { return root / "over"; }
    // runs/<random name>/<resource>/ is one grant of `verbsharectl run`.
    Path runs() const { return root / "runs"; }
    // pod-files/<version>/{bin,lib,ld.so.preload} are mounted into containers.
    Path pod_files() const { return root / "pod-files"; }
    // Files that could not be read are moved here.
    Path set_aside() const { return root / "set-aside"; }

    // Makes whatever is missing. Either daemon may be first. ENOTEMPTY for somebody else's
    // directory.
    Result<> create() const;
};

// As grants and runs have.
bool is_random_name(const std::string& name);

// In a grant's directory (mode 0755). A pod of any user reads it (mode 0444).
inline constexpr const char* kGrantRecordFile = "record";
// Beside it, once the grant's container has started.
inline constexpr const char* kGrantStartFile = "start";
// An empty file, which the agent makes at the grant's first open.
inline constexpr const char* kGrantOpenedFile = "opened";

// A state file is "VSST", then its format version, length and CRC-32 as little-endian 32-bit
// numbers, then one message.
inline constexpr uint32_t kStateFormat = 1;
inline constexpr size_t kMaxStateFileSize = 16 << 20;

std::string encode_state(const google::protobuf::MessageLite& message);
// EBADMSG if the bytes are torn, foreign or of a newer format.
Result<> decode_state(std::string_view bytes, google::protobuf::MessageLite& message);
Result<> read_state(const Path& path, google::protobuf::MessageLite& message);

// For a file that a pod can see. It does not wait for the pod's file lease.
Result<> read_grant_file(const Path& path, google::protobuf::MessageLite& message);
// Whether a file that could not be read may be sound. The agent sets the others aside.
bool may_be_read_later(int error);
Result<> mark_over(const StateDir& state, const std::string& grant);

}  // namespace verbshare
