// What the device tells the guest: entries in EQs and CQs, and their interrupts.
#pragma once

#include "device.h"

enum event {
    EVENT_COMPLETION = 0x00,
    EVENT_CQ_ERROR = 0x04,
    EVENT_PORT_CHANGE = 0x09,
    EVENT_COMMAND = 0x0a,
    EVENT_INVALID_REQUEST = 0x10,
    EVENT_ACCESS_ERROR = 0x11,
};

// The EQ that has asked for this event, or NULL.
struct object* eq_for(struct device* device, enum event event);

void report_command(struct device* device, unsigned slot);
void report_completion(struct device* device, const struct object* cq);
void report_port(struct device* device);
void report_qp(struct device* device, const struct object* qp, enum event event);

enum completion_kind {
    SEND_DONE = 0,
    RECEIVED_WRITE = 1,
    RECEIVED = 2,
    RECEIVED_WITH_IMMEDIATE = 3,
    SEND_FAILED = 13,
    RECEIVE_FAILED = 14,
};

struct completion {
    enum completion_kind kind;
    uint8_t syndrome;
    uint8_t opcode;  // Of a send request.
    uint16_t index;  // Of the request, in its queue.
    uint32_t length;
    uint32_t immediate;
    bool solicited;
};

// Adds an entry to the QP's send CQ or receive CQ.
void complete(struct device* device, const struct object* qp, const struct completion* completion);

// For a CQ that is being created.
void disarm_cq(struct device* device, struct object* cq);

// Sends an event for each armed CQ that has something new.
void notify_cqs(struct device* device);
