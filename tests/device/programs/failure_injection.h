#pragma once

// Stands between a program and libc, and fails one call that acquires something: memory, an fd, a
// mapping, a lock, a thread or a kernel object. It works above either rig, and only in the thread
// that asks.
namespace verbshare::test {

// `step` counts from 1. A call that takes no memory fails with `error`.
void fail_step(int step, int error);
// Ends the injection. Returns the name of the call that failed, or null if there were fewer steps.
const char* stop_failing();
// How often close() has been given an fd that was not open.
int bad_closes();

}  // namespace verbshare::test
