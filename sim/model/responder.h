#pragma once

#include "sim/model/nic.h"

// What a QP does with a message that reaches it.
namespace verbshare::sim::model {

// A QP, on its NIC.
struct Endpoint {
    // Adds an entry to the CQ that the QP's context names in that field.
    void complete(Field cq, Completion completion) const;
    // Whether a receive request is posted, to it or to its RMP.
    bool has_receive() const;

    Nic& nic;
    QueuePair& qp;
};

struct Message {
    const SendRequest& request;
    Bytes data;  // on its way to the responder, or for it to fill
    Sender sender;
    std::optional<NetworkHeader> header;
};

// Returns what a reliable requester is told.
Syndrome respond(Endpoint end, Message& message);

// For a QP in the error state. True if there was anything to do.
bool flush_receives(Endpoint end);

}  // namespace verbshare::sim::model
