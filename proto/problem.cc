#include "proto/problem.h"

#include "base/host/printable.h"

namespace verbshare {

pb::Problem problem_of(const Error& error) {
    pb::Problem problem;
    problem.set_code(error.code);
    problem.set_cause(printable(std::string(error.cause())));
    problem.set_fix(printable(std::string(error.fix())));
    return problem;
}

std::string sentence_of(const pb::Problem& problem) {
    return problem.fix().empty() ? problem.cause() : problem.cause() + "; " + problem.fix();
}

pb::Reply refusal_of(const Error& error) {
    const pb::Problem problem = problem_of(error);
    pb::Reply reply;
    reply.set_error(problem.code());
    reply.set_cause(problem.cause());
    reply.set_fix(problem.fix());
    return reply;
}

Error error_of(const pb::Reply& refusal) {
    return fail(refusal.error(), refusal.cause()).with_fix(refusal.fix());
}

}  // namespace verbshare
