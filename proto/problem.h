#pragma once

#include "base/result.h"
#include "proto/control.pb.h"

// An Error on its way between the host's programs.
namespace verbshare {

// Its text is made printable, since protobuf refuses a stray byte in a path.
pb::Problem problem_of(const Error& error);
// "<cause>; <fix>", for people.
std::string sentence_of(const pb::Problem& problem);

pb::Reply refusal_of(const Error& error);
// Of a reply whose `error` is set.
Error error_of(const pb::Reply& refusal);

}  // namespace verbshare
