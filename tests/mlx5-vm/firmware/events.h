// What the device tells the guest: entries in EQs, and their interrupts.
#pragma once

#include "device.h"

enum event {
    EVENT_COMPLETION = 0x00,
    EVENT_PORT_CHANGE = 0x09,
    EVENT_COMMAND = 0x0a,
};

// The EQ that has asked for this event, or NULL.
struct object* eq_for(struct device* device, enum event event);

void report_command(struct device* device, unsigned slot);
void report_completion(struct device* device, const struct object* cq);
void report_port(struct device* device);
report_function report_event;
