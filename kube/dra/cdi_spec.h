#pragma once

#include "kube/dra/cdi.pb.h"
#include "proto/container_edits.h"

// A claim reaches its containers as Container Device Interface (CDI) devices, one for each grant,
// which the runtime looks up in the claim's spec file. Only the claim's UID is in that file, and no
// text of its author's.
namespace verbshare::kube {

class CdiSpec {
public:
    // `claim_uid` must be safe in a path.
    CdiSpec(const Path& directory, const std::string& claim_uid);

    // Returns the CDI devices that make these edits.
    std::vector<std::string> add(const std::string& name, const ContainerEdits& edits);
    Result<> write() const;
    Result<> remove() const;

private:
    Path path_;
    cdi::Spec spec_;
};

}  // namespace verbshare::kube
