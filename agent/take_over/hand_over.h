#pragma once

namespace verbshare {

struct Agent;

// Gives the devices to the new agent on this connection, and stands down. If it returns, nothing
// has changed.
void hand_over_and_stand_down(Agent& agent, int successor);

// Gives them to an agent that waits, if one does, as the old pod's does after a rollback.
void hand_over_before_exit(Agent& agent);

}  // namespace verbshare
